package pg

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"pg_relay/pg/extension"
)

// InstallOptions says what to install beside pg_relay itself.
type InstallOptions struct {
	Notifier bool
}

// InstallStep is one thing that the installer did or could not do.
type InstallStep struct {
	Message string
	Hint    string // what the user should do next; may be empty
	Warning bool
}

// InstallReport lists the steps of an installation that committed.
type InstallReport []InstallStep

// Install installs or upgrades the schema in the database that the libpq variables name, and sets
// up the Processor's role. It changes nothing when it fails, and may be repeated or run concurrently.
func Install(ctx context.Context, opts InstallOptions) (InstallReport, error) {
	script, err := InstallScript(opts)
	if err != nil {
		return nil, err
	}
	config, err := pgx.ParseConfig("")
	if err != nil {
		return nil, fmt.Errorf("read the libpq variables: %w", err)
	}
	return runInstallScript(ctx, config, script)
}

func runInstallScript(ctx context.Context, config *pgx.ConnConfig, script string) (InstallReport, error) {
	var report InstallReport
	config.OnNotice = func(_ *pgconn.PgConn, n *pgconn.Notice) {
		report = append(report, InstallStep{Message: n.Message, Hint: n.Hint, Warning: n.SeverityUnlocalized == "WARNING"})
	}
	config.RuntimeParams["client_encoding"] = "UTF8"
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("%w\nSet PGHOST, PGPORT, PGDATABASE, PGUSER and PGPASSWORD or PGPASSFILE to connect as the database's owner", err)
	}
	defer conn.Close(ctx)

	if _, err := conn.Exec(ctx, script); err != nil {
		if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
			return nil, installRefusedError{refusal}
		}
		return nil, fmt.Errorf("run the install script: %w", err)
	}
	return report, nil
}

// installRefusedError shows the server's detail and hint, which name the fix.
type installRefusedError struct{ cause *pgconn.PgError }

func (e installRefusedError) Error() string {
	advice := strings.TrimSpace(e.cause.Detail + "\n" + e.cause.Hint)
	return strings.TrimSpace(fmt.Sprintf("%s (SQLSTATE %s)\n%s", e.cause.Message, e.cause.Code, advice))
}

func (e installRefusedError) Unwrap() error { return e.cause }

// InstallScript returns the SQL that [Install] runs, for psql or a migration tool.
func InstallScript(opts InstallOptions) (string, error) {
	if opts.Notifier {
		return extension.Script(extension.Relay(), extension.Notifier())
	}
	return extension.Script(extension.Relay())
}

// InstallFiles writes the files that CREATE EXTENSION needs into dir, and returns their paths.
// The notifier's are among them: files install nothing by themselves.
func InstallFiles(dir string) ([]string, error) {
	return extension.WriteFiles(dir, extension.All()...)
}
