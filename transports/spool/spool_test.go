package spool

import (
	"context"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func open(t *testing.T, settings ...string) *Spool {
	t.Helper()
	environ := []string{"OTHER=1"}
	for _, setting := range settings {
		environ = append(environ, prefix+setting)
	}
	s, err := FromEnv(environ)
	require.NoError(t, err)
	return s
}

// tree returns every file below root, with its content.
func tree(t *testing.T, root string) map[string]string {
	t.Helper()
	files, dir := map[string]string{}, os.DirFS(root)
	require.NoError(t, fs.WalkDir(dir, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(dir, path)
		files[path] = string(content)
		return err
	}))
	return files
}

func write(t *testing.T, s *Spool, channel string, id int64, payload string) Result {
	t.Helper()
	return s.Write(t.Context(), channel, id, "", []byte(payload))
}

func TestInvalidVariableIsNamed(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	for _, setting := range []string{"MAX_BYTES=10MB", "MAX_BYTES=0", "A_MAX_BYTES=-1", "MAX_FILE_BYTES=1.5", "DIRR=x", "a_DIR=x", "DIR=" + file} {
		_, err := FromEnv([]string{prefix + setting})
		name, _, _ := strings.Cut(setting, "=")
		assert.ErrorContains(t, err, prefix+name+": ")
	}
}

func TestDirectories(t *testing.T) {
	root := t.TempDir()
	assert.False(t, open(t, "DIR= ").Enabled())
	own := open(t, "EU_ORDERS_DIR="+root+"/eu/in\r\n")
	assert.True(t, own.HasDir("eu-Orders"))
	assert.False(t, own.HasDir("other"))
	result := write(t, own, "other", 1, "x")
	assert.Equal(t, Result{Outcome: Withheld, Reason: NoDirectory, Detail: result.Detail}, result)
	assert.Contains(t, result.Detail, "set PG_RELAY_SPOOL_DIR or PG_RELAY_SPOOL_OTHER_DIR")

	both := open(t, "DIR="+root, "EU_ORDERS_DIR="+root+"/eu/in")
	assert.Equal(t, Written, both.Write(t.Context(), "eu-Orders", 1, ".json", []byte("\x00\xff")).Outcome)
	assert.Equal(t, Written, both.Write(t.Context(), "Other.v2", 2, " tar.gz\n", nil).Outcome)
	assert.Contains(t, write(t, both, "eu.orders", 3, "x").Detail, "PG_RELAY_SPOOL_EU_ORDERS_DIR also matches")
	assert.Equal(t, map[string]string{"eu/in/1.json": "\x00\xff", "Other.v2/2.tar.gz": ""}, tree(t, root))
}

func TestEachChannelStaysInItsOwnDirectory(t *testing.T) {
	base := filepath.Join(t.TempDir(), "base")
	s := open(t, "DIR="+base)
	long := strings.Repeat("界", 199)
	channels := []string{"", ".", "..", "../x", "/x", "a/b", "a%2Fb", "a_b", "a\x00", long + "a", long + "b", dirName(long + "a")}
	for _, channel := range channels {
		result := write(t, s, channel, 1, channel)
		require.Equal(t, Written, result.Outcome, result.Detail)
		assert.Equal(t, base, filepath.Dir(filepath.Dir(result.Path)))
	}
	assert.Len(t, tree(t, base), len(channels))

	random, seen := rand.New(rand.NewPCG(1, 2)), map[string]string{}
	for range 20000 {
		channel := ""
		for range random.IntN(5) {
			channel += []string{".", "/", "%", "2F", "2E", "25", "-", "a", long}[random.IntN(9)]
		}
		name := dirName(channel)
		require.True(t, filepath.IsLocal(name) && filepath.Base(name) == name && len(name) <= 255, channel)
		if other, ok := seen[name]; ok {
			require.Equal(t, other, channel)
		}
		seen[name] = channel
	}
}

func TestPermanentFailures(t *testing.T) {
	root := t.TempDir()
	s := open(t, "DIR="+root, "MAX_FILE_BYTES=3")
	for _, extension := range []string{"/../../x", ".a/b", "..", ".a\nb", "SELECT 1", "." + strings.Repeat("x", 300)} {
		result := s.Write(t.Context(), "c", 1, extension, nil)
		assert.Equal(t, Result{Outcome: Permanent, Reason: BadExtension, Detail: result.Detail}, result)
	}
	result := write(t, s, "c", 1, "four")
	assert.Equal(t, Result{Outcome: Permanent, Reason: TooLarge, Detail: result.Detail}, result)
	assert.Empty(t, tree(t, root))
	assert.Equal(t, Written, write(t, s, "c", 1, "two").Outcome)
}

func TestRewriteAfterACrashLeavesOneFileEvenAtTheCap(t *testing.T) {
	dir := t.TempDir()
	s := open(t, "C_DIR="+dir, "MAX_BYTES=5")
	for range 2 { // a crash before the rename, then one after it
		require.NoError(t, os.WriteFile(filepath.Join(dir, ".7.tmp"), []byte("half of it"), 0o600))
		assert.Equal(t, Written, write(t, s, "c", 7, "whole").Outcome)
		assert.Equal(t, map[string]string{"7": "whole"}, tree(t, dir))
	}
	assert.Equal(t, Written, write(t, s, "c", 7, "newer").Outcome)
	assert.Equal(t, map[string]string{"7": "newer"}, tree(t, dir))
}

func TestTwoWritersOfOneEventNeverShowHalfAFile(t *testing.T) {
	dir := t.TempDir()
	s, payload := open(t, "C_DIR="+dir), strings.Repeat("x", 1<<18)
	for id := range int64(10) {
		var writers sync.WaitGroup
		for range 4 {
			writers.Go(func() {
				if result := write(t, s, "c", id, payload); result.Outcome == Written {
					assert.EqualValues(t, len(payload), sizeOf(result.Path))
				}
			})
		}
		writers.Wait()
	}
	assert.Len(t, tree(t, dir), 10)
}

func TestCapNoticesAConsumer(t *testing.T) {
	for _, files := range []int64{3, 2 * smallDir} {
		dir := t.TempDir()
		s := open(t, "C_DIR="+dir, "MAX_BYTES=1", fmt.Sprint("C_MAX_BYTES=", 2*files))
		for id := range files {
			require.Equal(t, Written, write(t, s, "c", id, "ab").Outcome)
		}
		result := write(t, s, "c", files, "ab")
		assert.Equal(t, Result{Outcome: Withheld, Reason: AtCap, Detail: result.Detail}, result)
		assert.Contains(t, result.Detail, "PG_RELAY_SPOOL_C_MAX_BYTES")

		require.NoError(t, os.Remove(filepath.Join(dir, "0")))
		require.Eventually(t, func() bool { return write(t, s, "c", files, "ab").Outcome == Written }, time.Minute, 20*time.Millisecond)
		assert.Equal(t, AtCap, write(t, s, "c", files+1, "ab").Reason)
	}
}

// inChild reruns the current test in another process, with SPOOL_TEST_CHILD set to role.
func inChild(t *testing.T, dir, role string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), "SPOOL_TEST_DIR="+dir, "SPOOL_TEST_CHILD="+role, "GORACE=atexit_sleep_ms=0")
	out, err := cmd.CombinedOutput()
	assert.NoError(t, err, string(out))
}

func TestCapHoldsAcrossProcessesAndWorkers(t *testing.T) {
	var running sync.WaitGroup
	if child, err := strconv.ParseInt(os.Getenv("SPOOL_TEST_CHILD"), 10, 64); err == nil {
		s := open(t, "C_DIR="+os.Getenv("SPOOL_TEST_DIR"), "MAX_BYTES=2005")
		for worker := range int64(4) {
			running.Go(func() {
				for n := range int64(30) {
					write(t, s, "c", child*1000+worker*100+n, "ten bytes!")
				}
			})
		}
		running.Wait()
		return
	}
	dir := t.TempDir()
	for child := range 3 {
		running.Go(func() { inChild(t, dir, strconv.Itoa(child)) })
	}
	running.Wait()
	assert.Len(t, tree(t, dir), 200)
}

// A file size limit makes the kernel fail a write halfway, as a full disk does.
func TestFailedWriteIsWithheldAndLeavesNothing(t *testing.T) {
	payload := strings.Repeat("x", 2<<20)
	if os.Getenv("SPOOL_TEST_CHILD") != "" {
		require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 1 << 20, Max: 1 << 20}))
		result := write(t, open(t, "C_DIR="+os.Getenv("SPOOL_TEST_DIR")), "c", 1, payload)
		assert.Equal(t, Result{Outcome: Withheld, Reason: IOError, Detail: result.Detail}, result)
		return
	}
	dir := t.TempDir()
	inChild(t, dir, "limited")
	assert.Empty(t, tree(t, dir))
	assert.Equal(t, Written, write(t, open(t, "C_DIR="+dir), "c", 1, payload).Outcome)
}

func TestAHeldLockOnlyWithholds(t *testing.T) {
	dir, err := os.Open(t.TempDir())
	require.NoError(t, err)
	defer func() { _ = dir.Close() }()
	require.NoError(t, unix.Flock(int(dir.Fd()), unix.LOCK_EX))
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	assert.Equal(t, IOError, open(t, "C_DIR="+dir.Name(), "MAX_BYTES=9").Write(ctx, "c", 1, "", nil).Reason)
}

// BenchmarkWrite shows what a cap costs in a directory of 20,000 files.
func BenchmarkWrite(b *testing.B) {
	dir, id := b.TempDir(), int64(0)
	for ; id < 20000; id++ {
		require.NoError(b, os.WriteFile(filepath.Join(dir, fmt.Sprint(id)), []byte("x"), 0o600))
	}
	for _, limit := range []string{"", "1000000000"} {
		b.Run("cap="+limit, func(b *testing.B) {
			s, err := FromEnv([]string{prefix + "C_DIR=" + dir, prefix + "MAX_BYTES=" + limit})
			require.NoError(b, err)
			for b.Loop() {
				id++
				require.Equal(b, Written, s.Write(b.Context(), "c", id, "", []byte("x")).Outcome)
			}
		})
	}
}
