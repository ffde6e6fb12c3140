package transporttest_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pg_relay/transports"
	tt "pg_relay/transports/transporttest"
)

// echo is an error body that quotes the request, also where a code belongs.
const echo = `{"error":{"code":"to-canary","message":"subject-canary","errors":[{"reason":"secret-canary"}]}}`

func TestSuccessReusesConnectionAndToken(t *testing.T) {
	each(t, all, tt.Options{}, func(t *testing.T, r *rig) {
		for range 10 {
			r.expect(transports.Sent, "")
		}
		assert.Len(t, r.Received(), 10)
		opened := r.Stats().Connections
		assert.Less(t, opened, 5) // on a starved machine net/http gives up on a few
		assert.LessOrEqual(t, r.Stats().Tokens, 1)

		r.senders.CloseIdle()
		r.expect(transports.Sent, "")
		assert.Greater(t, r.Stats().Connections, opened)
	})
}

func TestRetryKeepsIdentity(t *testing.T) {
	each(t, all, tt.Options{}, func(t *testing.T, r *rig) {
		code := r.pick(503, 451)
		r.Script(tt.Reply{Status: code, Body: echo}, tt.Reply{Drop: true})
		r.expect(transports.Transient, strconv.Itoa(code))
		r.expect(transports.Transient, "connection closed")
		r.expect(transports.Sent, "")
		require.Len(t, r.Received(), 3)
		for _, received := range r.Received() {
			assert.Equal(t, "db-42", received.ID)
		}
	})
}

func TestPermanentRefusal(t *testing.T) {
	each(t, all, tt.Options{}, func(t *testing.T, r *rig) {
		codes := []int{r.pick(400, 550), r.pick(403, 552), r.pick(404, 554)}
		for _, code := range codes {
			r.Script(tt.Reply{Status: code, Body: echo, Header: http.Header{"X-Ms-Error-Code": {"canary"}}})
			r.expect(transports.Permanent, strconv.Itoa(code))
		}
		assert.Len(t, r.Received(), len(codes))
	})
}

func TestRetryAfter(t *testing.T) {
	each(t, overHTTP, tt.Options{}, func(t *testing.T, r *rig) {
		for header, want := range map[string]time.Duration{
			"7": 7 * time.Second, "2.5": 2500 * time.Millisecond, "1e300": time.Hour, "-3": 0, "NaN": 0, "soon": 0,
			time.Now().Add(48 * time.Hour).UTC().Format(http.TimeFormat): time.Hour,
			time.Now().Add(-time.Hour).UTC().Format(http.TimeFormat):     0,
		} {
			r.Script(tt.Reply{Status: 429, Header: http.Header{"Retry-After": {header}}})
			assert.Equal(t, want, r.expect(transports.Transient, "429").RetryAfter, header)
		}
	})
}

func TestExpiredTokenIsReplacedOnce(t *testing.T) {
	for _, refresh := range []bool{false, true} {
		each(t, withTokens, tt.Options{RefreshToken: refresh}, func(t *testing.T, r *rig) {
			r.expect(transports.Sent, "")
			r.ExpireTokens()
			r.sendTogether(10)()
			assert.Equal(t, 2, r.Stats().Tokens)
			assert.Len(t, r.Received(), 11)
		})
	}
}

func TestUnauthorizedIsResentOnce(t *testing.T) {
	each(t, "graph acs gmail", tt.Options{}, func(t *testing.T, r *rig) {
		r.Script(tt.Reply{Status: 401}, tt.Reply{}, tt.Reply{Status: 401}, tt.Reply{Status: 401, Body: echo})
		r.expect(transports.Sent, "")
		r.expect(transports.Permanent, "401")
		assert.Len(t, r.Received(), 4)
	})
}

func TestWrongSecretIsPermanent(t *testing.T) {
	each(t, all, tt.Options{RefreshToken: true}, func(t *testing.T, r *rig) {
		r.expect(transports.Sent, "") // what it leaves cached must not serve another secret
		switch r.Transport {
		case "acs":
			r.expect(transports.Permanent, "401", "access_key", `"AAAA"`)
		case "webhook":
			r.expect(transports.Permanent, "401", "signing_secret", `"whsec_AAAA"`)
		default:
			r.expect(transports.Permanent, "token request: HTTP 400 invalid_client", "client_secret", `"wrong-canary"`)
		}
		assert.Len(t, r.Received(), 1)
	})
}

func TestTokenEndpointTrouble(t *testing.T) {
	each(t, withTokens, tt.Options{}, func(t *testing.T, r *rig) {
		r.ScriptTokens(
			tt.Reply{Status: 429, Body: echo, Header: http.Header{"Retry-After": {"9"}}},
			tt.Reply{Status: 200, Body: "<html>canary"},
			tt.Reply{Status: 307, Header: http.Header{"Location": {"/canary"}}},
		)
		assert.Equal(t, 9*time.Second, r.expect(transports.Transient, "token request: HTTP 429").RetryAfter)
		r.expect(transports.Transient, "no token")
		r.expect(transports.Permanent, "redirects are not followed")
		r.ScriptTokens(tt.Reply{Hold: make(chan struct{})})
		r.expect(transports.Transient, "token request: timed out", "timeout", "0.2")
	})
}

func TestTimeout(t *testing.T) {
	each(t, all, tt.Options{}, func(_ *testing.T, r *rig) {
		r.Hold()
		r.expect(transports.Transient, "timed out", "timeout", "0.3")
	})
}

func TestHungSendBlocksNoOtherAndCanBeCancelled(t *testing.T) {
	each(t, all, tt.Options{}, func(t *testing.T, r *rig) {
		r.Hold()
		message, err := transports.ParseMessage([]byte(r.message))
		require.NoError(t, err)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		hung := make(chan transports.Result, 1)
		go func() {
			hung <- r.senders.Send(ctx, r.Transport, transports.Delivery{ID: "hung", Profile: r.Profile("timeout", "3600"), Message: message})
		}()
		_, err = r.Wait(t.Context(), 1)
		require.NoError(t, err)
		r.expect(transports.Sent, "")
		cancel()
		result := <-hung
		assert.Equal(t, transports.Transient, result.Outcome)
		assert.Contains(t, result.Detail, "cancelled")
	})
}

func TestProviderDown(t *testing.T) {
	// The near end of a connection is a port that stays ours and accepts nothing.
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}}
	conn, err := dialer.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	_, port, _ := net.SplitHostPort(conn.LocalAddr().String())

	ports := regexp.MustCompile(`(127\.0\.0\.1:|"port":")\d+`)
	each(t, all, tt.Options{}, func(t *testing.T, r *rig) {
		result := r.sendWith(ports.ReplaceAll(r.Profile(), []byte("${1}"+port)))
		assert.Equal(t, transports.Transient, result.Outcome)
		assert.Contains(t, result.Detail, "connection refused")
	})
}

func TestRedirectIsNotFollowed(t *testing.T) {
	each(t, overHTTP, tt.Options{}, func(t *testing.T, r *rig) {
		elsewhere := newRig(t, tt.NewWebhook(tt.Options{}))
		for _, status := range []int{301, 302, 307, 308} {
			r.Script(tt.Reply{Status: status, Header: http.Header{"Location": {elsewhere.Settings()["url"]}}})
			r.expect(transports.Permanent, "redirects are not followed")
		}
		assert.Zero(t, elsewhere.Stats().Connections)
	})
}

func TestHugeOrBinaryReply(t *testing.T) {
	each(t, all, tt.Options{}, func(t *testing.T, r *rig) {
		for _, body := range []string{"\x00\xff\xfe canary", strings.Repeat("canary\x00\xff", 1<<18)} {
			r.Script(tt.Reply{Status: r.pick(500, 451), Body: body})
			if reply := r.expect(transports.Transient, "").Reply; r.Transport == "webhook" {
				assert.LessOrEqual(t, len(reply.Body), 64<<10)
				assert.Equal(t, strings.ToValidUTF8(reply.Body, ""), reply.Body)
				assert.NotContains(t, reply.Body, "\x00")
			}
		}
		r.expect(transports.Sent, "")
	})
}

func TestUntrustedCertificateIsRefused(t *testing.T) {
	each(t, all, tt.Options{Untrusted: true}, func(t *testing.T, r *rig) {
		r.expect(transports.Transient, "unknown authority")
		assert.Empty(t, r.Received())
		assert.Zero(t, r.Stats().Tokens)
	})
}

func TestProxyVariable(t *testing.T) {
	each(t, overHTTP, tt.Options{}, func(t *testing.T, r *rig) {
		// Only the proxy of TestMain can find this name.
		result := r.sendWith([]byte(strings.ReplaceAll(string(r.Profile()), "127.0.0.1", tt.ProxiedHost)))
		assert.Equal(t, transports.Sent, result.Outcome, result.Detail)
	})
}

func TestManyConcurrentSends(t *testing.T) {
	each(t, all, tt.Options{Latency: time.Millisecond}, func(t *testing.T, r *rig) {
		r.sendTogether(100)()
		assert.Len(t, r.Received(), 100)
		assert.LessOrEqual(t, r.Stats().Tokens, 1)
		if limit, ok := map[string]int{"graph": 4, "smtp": 16}[r.Transport]; ok {
			assert.LessOrEqual(t, r.Stats().MaxConcurrent, limit)
		}
	})
}

func TestEverySettingMayComeFromTheEnvironment(t *testing.T) {
	for name, start := range providers {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, start(tt.Options{SMTPAuth: "plain"}))
			overrides := []string{"timeout", `"_env:RELAY_TIMEOUT"`}
			for key, value := range r.Settings() {
				t.Setenv("RELAY_"+key, value+"\r\n")
				overrides = append(overrides, key, fmt.Sprintf(`"_env:RELAY_%s"`, key))
			}
			r.expect(transports.Transient, "profile.timeout needs the variable RELAY_TIMEOUT", overrides...)
			t.Setenv("RELAY_TIMEOUT", "canary")
			r.expect(transports.Transient, "read from RELAY_TIMEOUT", overrides...)
			t.Setenv("RELAY_TIMEOUT", "60")
			r.expect(transports.Sent, "", overrides...)
		})
	}
}

func TestBadProfileNamesTheField(t *testing.T) {
	bad := map[string][][2]string{
		"smtp": {
			{"host", "null"}, {"host", `"localhost:25"`}, {"port", "70000"}, {"tls", `"canary"`}, {"auth", `"canary"`},
			{"from", `"canary"`}, {"token_url", "null"}, {"client_secret", "7"},
		},
		"graph":   {{"tenant_id", `" "`}, {"client_id", "null"}, {"from", "null"}, {"api_url", `"canary"`}},
		"acs":     {{"endpoint", "null"}, {"access_key", `"endpoint=x;accesskey=canary"`}},
		"gmail":   {{"service_account_json", `{"client_email":"canary","private_key":"canary"}`}, {"from", "[]"}},
		"webhook": {{"url", `"ftp://canary"`}, {"method", `"canary"`}, {"signing_secret", `"canary!"`}, {"body_merge", "[]"}},
	}
	each(t, all, tt.Options{}, func(t *testing.T, r *rig) {
		for _, field := range append(bad[r.Transport], [2]string{"timeout", "0"}, [2]string{"pasword", `"canary"`}) {
			r.expect(transports.Permanent, "profile."+field[0]+" ", field[0], field[1])
		}
		assert.Zero(t, r.Stats().Connections)
	})
}
