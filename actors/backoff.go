package actors

import "time"

var backoffSteps = [...]time.Duration{
	time.Second, 2 * time.Second, 5 * time.Second, 10 * time.Second, 20 * time.Second, 30 * time.Second,
}

// backoff counts failures in a row.
type backoff int

// next counts a failure and returns the wait that it has earned.
func (b *backoff) next() time.Duration {
	wait := backoffSteps[min(int(*b), len(backoffSteps)-1)]
	*b++
	return wait
}
