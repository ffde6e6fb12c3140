package transports

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func resolve(value string) (string, error) {
	type profile struct {
		Value json.RawMessage `json:"value"`
	}
	p, err := DecodeProfile(Delivery{ID: "1", Profile: []byte(`{"value":` + value + `}`)}, func(*profile) error { return nil })
	if err != nil {
		return "", err
	}
	return string(p.Value), nil
}

func TestReferencesResolveOnceAndOnlyAsWholeValues(t *testing.T) {
	t.Setenv("OUTER", "_env:INNER")
	t.Setenv("INNER", "never")
	got, err := resolve(`[{"_env:OUTER" : "\u005fenv:OUTER"}, "x _env:OUTER", "\":", 1.10]`)
	require.NoError(t, err)
	assert.Equal(t, `[{"_env:OUTER" : "_env:INNER"}, "x _env:OUTER", "\":", 1.10]`, got)
}

func TestAMistypedReferenceIsRefused(t *testing.T) {
	for _, value := range []string{`" _env:A"`, `"_ENV:A"`, `{"Authorization": "Bearer _env:A"}`} {
		_, err := resolve(value)
		assert.ErrorContains(t, err, "would not be read", value)
	}
}

func TestForbiddenVariables(t *testing.T) {
	t.Setenv(envAllowVar, "*")
	for name := range strings.FieldsSeq("PGPASSWORD PGSSLPASSWORD PG_RELAY_START_NOTIFY PG_RELAY_STOP_NOTIFY PG_RELAY_OUTAGE_NOTIFY PG_RELAY_TEST_NOTIFY") {
		t.Setenv(name, "canary")
		_, err := resolve(`"_env: ` + name + `"`)
		require.ErrorContains(t, err, "profile.value may not read "+name)
		assert.Equal(t, Permanent, ResultOf(err).Outcome)
	}
	_, err := resolve(`"_env:pasted-canary"`)
	require.Error(t, err)
	assert.NotContains(t, err.Error(), "canary")
}

func TestAllowList(t *testing.T) {
	t.Setenv(envAllowVar, " HOOK_* , TOKEN,\r\n")
	require.NoError(t, CheckEnvAllow())
	for name, allowed := range map[string]bool{"HOOK_A": true, "TOKEN": true, "TOKEN_2": false, "HOOK": false} {
		t.Setenv(name, "v")
		_, err := resolve(`"_env:` + name + `"`)
		assert.Equal(t, allowed, err == nil, name)
	}

	t.Setenv(envAllowVar, "")
	_, err := resolve(`"_env:TOKEN"`)
	require.ErrorContains(t, err, "add it to PG_RELAY_ENV_ALLOW")
	assert.Equal(t, Transient, ResultOf(err).Outcome)

	t.Setenv(envAllowVar, "A,*_KEY")
	assert.ErrorContains(t, CheckEnvAllow(), "entry 2")
}
