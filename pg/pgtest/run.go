package pgtest

import (
	"fmt"
	"time"
)

// patience bounds every wait. It is generous because tests must pass on a loaded machine.
const patience = 2 * time.Minute

// T is the part of [testing.TB] that this package uses.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(f func())
}

// Run gives a program that is not a test a [T]. It calls f, then the cleanups, and returns the
// first failure. As in a test, only f's own goroutine may fail.
func Run(f func(t T)) error {
	p := &program{}
	p.try(func() { f(p) })
	return p.finish()
}

type program struct {
	cleanups []func()
	err      error
}

func (*program) Helper() {}

func (p *program) Cleanup(f func()) { p.cleanups = append(p.cleanups, f) }

func (p *program) Fatalf(format string, args ...any) {
	if p.err == nil {
		p.err = fmt.Errorf(format, args...)
	}
	panic(p)
}

// try calls f, which Fatalf may cut short.
func (p *program) try(f func()) {
	defer func() {
		if r := recover(); r != nil && r != p {
			panic(r)
		}
	}()
	f()
}

func (p *program) finish() error {
	for n := len(p.cleanups); n > 0; n = len(p.cleanups) {
		f := p.cleanups[n-1]
		p.cleanups = p.cleanups[:n-1]
		p.try(f)
	}
	return p.err
}

func check(t T, step string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", step, err)
	}
}
