package transporttest_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"pg_relay/transports"
	"pg_relay/transports/senders"
	tt "pg_relay/transports/transporttest"
)

// TestMain sets the trust store and the proxy, which Go reads once in a process.
func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "transporttest")
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, "ca.pem"), tt.CAPEM(), 0o600)
	}
	if err != nil {
		panic(err)
	}
	proxy := httptest.NewServer(http.HandlerFunc(tunnel))
	for name, value := range map[string]string{
		"SSL_CERT_FILE": filepath.Join(dir, "ca.pem"), "HTTPS_PROXY": proxy.URL, "NO_PROXY": "none.test",
	} {
		_ = os.Setenv(name, value)
	}
	code := m.Run()
	proxy.Close()
	_ = os.RemoveAll(dir)
	if err := goleak.Find(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// tunnel is a proxy that knows one name, ProxiedHost, and finds it on loopback.
func tunnel(w http.ResponseWriter, r *http.Request) {
	port, known := strings.CutPrefix(r.Host, tt.ProxiedHost+":")
	if r.Method != http.MethodConnect || !known {
		w.WriteHeader(http.StatusForbidden)
		return
	}
	server, err := net.Dial("tcp", "127.0.0.1:"+port)
	if err != nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	client, _, _ := http.NewResponseController(w).Hijack()
	_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
	go func() { _, _ = io.Copy(server, client); _ = server.Close() }()
	_, _ = io.Copy(client, server)
	_ = client.Close()
}

// rig is one provider and a fresh set of senders.
type rig struct {
	*tt.Provider
	t       *testing.T
	senders transports.Set
	message string
}

const plainMail = `{"to":["to-canary@example.com"],"subject":"subject-canary","text":"body-canary"}`

func newRig(t *testing.T, provider *tt.Provider) *rig {
	t.Helper()
	r := &rig{Provider: provider, t: t, senders: senders.New(), message: plainMail}
	if provider.Transport == "webhook" {
		r.message = `{"body":{"text":"body-canary"}}`
	}
	t.Cleanup(func() { r.senders.CloseIdle(); provider.Close() })
	return r
}

func (r *rig) send(overrides ...string) transports.Result {
	return r.sendWith(r.Profile(overrides...))
}

// sendWith also checks, for every send of the suite, that the Detail is safe to log.
func (r *rig) sendWith(profile []byte) transports.Result {
	var result transports.Result
	if message, err := transports.ParseMessage([]byte(r.message)); err != nil {
		result = transports.ResultOf(err)
	} else {
		result = r.senders.Send(r.t.Context(), r.Transport, transports.Delivery{ID: "db-42", Profile: profile, Message: message})
	}
	assert.Regexp(r.t, `^[ -~]{1,250}$`, result.Detail)
	assert.NotRegexp(r.t, `(?i)canary|127\.0\.0\.1|provider\.test`, result.Detail)
	return result
}

func (r *rig) expect(outcome transports.Outcome, detail string, overrides ...string) transports.Result {
	r.t.Helper()
	result := r.send(overrides...)
	require.Equal(r.t, outcome, result.Outcome, result.Detail)
	require.Contains(r.t, result.Detail, detail)
	return result
}

func (r *rig) last() tt.Received {
	r.t.Helper()
	received := r.Received()
	require.NotEmpty(r.t, received)
	return received[len(received)-1]
}

// sendTogether starts n sends and returns a function that waits for their success.
func (r *rig) sendTogether(n int) (wait func()) {
	var sends sync.WaitGroup
	for range n {
		sends.Go(func() {
			result := r.send("timeout", "300")
			assert.Equal(r.t, transports.Sent, result.Outcome, result.Detail)
		})
	}
	return sends.Wait
}

// pick chooses between an HTTP status and an SMTP code.
func (r *rig) pick(http, smtp int) int {
	if r.Transport == "smtp" {
		return smtp
	}
	return http
}

var providers = map[string]func(tt.Options) *tt.Provider{
	"smtp": tt.NewSMTP, "graph": tt.NewGraph, "acs": tt.NewACS, "gmail": tt.NewGmail, "webhook": tt.NewWebhook,
}

const (
	all        = "smtp graph acs gmail webhook"
	overHTTP   = "graph acs gmail webhook"
	mailers    = "smtp graph acs gmail"
	withTokens = "smtp graph gmail"
)

// each runs test against the named transports, over verified TLS.
func each(t *testing.T, names string, options tt.Options, test func(*testing.T, *rig)) {
	t.Helper()
	options.TLS, options.SMTPAuth = true, "xoauth2"
	for name := range strings.FieldsSeq(names) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newRig(t, providers[name](options)))
		})
	}
}
