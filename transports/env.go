package transports

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
)

// The variables that hold lifecycle contracts. No profile may read them.
const (
	StartNotifyVar  = "PG_RELAY_START_NOTIFY"
	StopNotifyVar   = "PG_RELAY_STOP_NOTIFY"
	OutageNotifyVar = "PG_RELAY_OUTAGE_NOTIFY"
	TestNotifyVar   = "PG_RELAY_TEST_NOTIFY"
)

const (
	envPrefix   = "_env:"
	envAllowVar = "PG_RELAY_ENV_ALLOW"
)

var (
	forbiddenVars = []string{"PGPASSWORD", "PGSSLPASSWORD", StartNotifyVar, StopNotifyVar, OutageNotifyVar, TestNotifyVar}
	varName       = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,127}$`)
	// nearReference matches what was meant as a reference, and would go to the provider in place of the secret.
	nearReference = regexp.MustCompile(`(?i)^\s*((bearer|basic|token) +)?_env:`)
)

// readEnv returns the value behind an _env: reference.
func readEnv(name string) (string, *FieldError) {
	name = strings.TrimSpace(name)
	switch {
	case !varName.MatchString(name):
		return "", &FieldError{Problem: "must have a variable's name after _env:, in letters, digits and underscores"}
	case slices.Contains(forbiddenVars, strings.ToUpper(name)):
		return "", &FieldError{Problem: "may not read " + name + "; put the secret in a variable of its own"}
	case !envAllowed(name):
		return "", &FieldError{Problem: "may not read " + name + "; add it to " + envAllowVar, Transient: true}
	}
	// An environment file saved with CRLF leaves a line end on every value.
	value := strings.TrimRight(os.Getenv(name), "\r\n")
	if value == "" {
		return "", &FieldError{
			Problem:   "needs the variable " + name + ", which is unset or empty; set it in the Processor's environment",
			Transient: true,
		}
	}
	return value, nil
}

func envAllowed(name string) bool {
	patterns, restricted := allowPatterns()
	return !restricted || slices.ContainsFunc(patterns, func(pattern string) bool {
		prefix, wild := strings.CutSuffix(pattern, "*")
		return name == pattern || wild && strings.HasPrefix(name, prefix)
	})
}

// allowPatterns reads the allow list. An empty one still restricts: it allows nothing.
func allowPatterns() (patterns []string, restricted bool) {
	list, restricted := os.LookupEnv(envAllowVar)
	for pattern := range strings.SplitSeq(list, ",") {
		if pattern = strings.TrimSpace(pattern); pattern != "" {
			patterns = append(patterns, pattern)
		}
	}
	return patterns, restricted
}

// CheckEnvAllow reports a malformed PG_RELAY_ENV_ALLOW, so that startup can refuse it.
func CheckEnvAllow() error {
	patterns, _ := allowPatterns()
	for i, pattern := range patterns {
		if pattern != "*" && !varName.MatchString(strings.TrimSuffix(pattern, "*")) {
			return fmt.Errorf("%s: entry %d is neither a name nor a PREFIX* pattern; write a comma list such as SMTP_PASSWORD,HOOK_*", envAllowVar, i+1)
		}
	}
	return nil
}
