package pgtest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
)

// installation is where PostgreSQL's files are, as pg_config reports them.
type installation struct{ bin, share, modules string }

var findInstallation = sync.OnceValues(func() (installation, error) {
	if dir := os.Getenv("PG_BIN"); dir != "" {
		found, err := inspect(filepath.Join(dir, "pg_config"))
		if err != nil {
			return found, fmt.Errorf("PG_BIN must name the folder with postgres, initdb and pg_config: %w", err)
		}
		return found, nil
	}
	candidates := []string{"pg_config"}
	for _, pattern := range []string{"/usr/lib/postgresql/*", "/usr/pgsql-*", "/opt/homebrew/opt/postgresql@*", "/usr/local/pgsql"} {
		matches, _ := filepath.Glob(pattern + "/bin/pg_config") // fails only on a malformed pattern
		slices.Reverse(matches)
		candidates = append(candidates, matches...)
	}
	for _, pgConfig := range candidates {
		if found, err := inspect(pgConfig); err == nil {
			return found, nil
		}
	}
	return installation{}, errors.New(`no PostgreSQL server found: use "make test", which installs one, or set PG_BIN to the folder that holds initdb`)
})

func inspect(pgConfig string) (installation, error) {
	out, err := exec.CommandContext(context.Background(), pgConfig, "--bindir", "--sharedir", "--pkglibdir").Output()
	if err != nil {
		return installation{}, err
	}
	dirs := strings.Split(strings.TrimSpace(string(out)), "\n")
	if len(dirs) != 3 {
		return installation{}, fmt.Errorf("%s printed %q", pgConfig, out)
	}
	_, err = os.Stat(filepath.Join(dirs[0], "postgres"))
	return installation{bin: dirs[0], share: dirs[1], modules: dirs[2]}, err
}

// relocate mirrors the installation under root, with an extension folder that we may write to.
// The server finds its files relative to its own real path, so it is copied and the rest is linked.
func (from installation) relocate(t T, root string) installation {
	t.Helper()
	to := installation{filepath.Join(root, from.bin), filepath.Join(root, from.share), filepath.Join(root, from.modules)}
	makeDir(t, root, to.bin)
	program, err := os.ReadFile(filepath.Join(from.bin, "postgres"))
	check(t, "read the server program", err)
	// conda's builds do not: they hold the path in a zero-padded field, which conda itself rewrites.
	padding := strings.Repeat("\x00", len(to.share)-len(from.share)+1)
	program = bytes.ReplaceAll(program, []byte(from.share+padding), []byte(to.share+"\x00"))
	// A child forked meanwhile would hold the file open for writing, and so keep it from running.
	syscall.ForkLock.RLock()
	err = os.WriteFile(filepath.Join(to.bin, "postgres"), program, 0o700)
	syscall.ForkLock.RUnlock()
	check(t, "copy the server program", err)
	check(t, "copy the server program", os.Chmod(filepath.Join(to.bin, "postgres"), 0o755))

	// Deepest first: a folder that exists already is not linked again.
	for _, dir := range []string{filepath.Join(from.share, "extension"), from.share, from.modules, filepath.Join(from.bin, "../lib")} {
		entries, err := os.ReadDir(dir)
		check(t, "read the installation", err)
		makeDir(t, root, filepath.Join(root, dir))
		for _, entry := range entries {
			// Writing through a link to an installed pg_relay would overwrite it.
			if strings.HasPrefix(entry.Name(), "pg_relay") {
				continue
			}
			target := filepath.Join(dir, entry.Name())
			if err := os.Symlink(target, filepath.Join(root, target)); !errors.Is(err, os.ErrExist) {
				check(t, "link the installation", err)
			}
		}
	}
	return to
}

// makeDir creates dir under root so that the server's user can enter it, whatever the umask.
func makeDir(t T, root, dir string) {
	t.Helper()
	check(t, "create folder", os.MkdirAll(dir, 0o755))
	for ; strings.HasPrefix(dir, root); dir = filepath.Dir(dir) {
		check(t, "open up folder", os.Chmod(dir, 0o755))
	}
}
