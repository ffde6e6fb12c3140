package pgtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// Clock is the wall clock of one server.
type Clock struct{ file string }

// FakeClock restarts the server under libfaketime, at the true time.
func (s *Server) FakeClock(t T) *Clock {
	t.Helper()
	program, err := exec.LookPath("faketime")
	check(t, "find faketime", err)
	libraries, err := filepath.Glob(filepath.Join(program, "../../lib/*/faketime/libfaketime.so.1"))
	if err != nil || len(libraries) == 0 {
		t.Fatalf("libfaketime.so.1 is not beside %s", program)
	}
	c := &Clock{filepath.Join(s.dir, "clock")}
	c.Set(t, 0)
	s.Stop(t, Fast)
	s.env = []string{"LD_PRELOAD=" + libraries[0], "FAKETIME_TIMESTAMP_FILE=" + c.file, "FAKETIME_NO_CACHE=1", "FAKETIME_DONT_FAKE_MONOTONIC=1"}
	s.Start(t)
	return c
}

// Set puts the clock this far ahead of the true time.
func (c *Clock) Set(t T, ahead time.Duration) {
	t.Helper()
	// Renamed into place, because the server reads it all the time.
	check(t, "set the clock", os.WriteFile(c.file+".new", fmt.Appendf(nil, "%+d\n", int(ahead.Seconds())), 0o644))
	check(t, "set the clock", os.Chmod(c.file+".new", 0o644))
	check(t, "set the clock", os.Rename(c.file+".new", c.file))
}

// FarCron is a cron expression that ticks once a year, about six months from now, so that no test meets its tick.
var FarCron = fmt.Sprintf("0 0 1 %d *", time.Now().AddDate(0, 6, 0).Month())
