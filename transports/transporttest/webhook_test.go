package transporttest_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pg_relay/transports"
	"pg_relay/transports/senders"
	tt "pg_relay/transports/transporttest"
)

func TestWebhookBodyIsSentAsWritten(t *testing.T) {
	r := newRig(t, tt.NewWebhook(tt.Options{}))
	for _, body := range []string{`{"z": 12345678901234567890.10, "a": "<_env:HOME>"}`, `[1e400]`, `"text"`, `null`} {
		r.message = `{"body":` + body + `}`
		r.expect(transports.Sent, "HTTP 200")
		assert.Equal(t, body, string(r.last().Body))
		assert.Equal(t, "application/json", r.last().Header.Get("Content-Type"))
	}
	for _, r.message = range []string{`{}`, plainMail} {
		r.expect(transports.Permanent, `message must be {"body"`)
	}
}

func TestWebhookProfileShapesTheRequest(t *testing.T) {
	t.Setenv("ROUTING_KEY", `a"b`)
	r := newRig(t, tt.NewWebhook(tt.Options{}))
	r.message = `{"body":{"n":12345678901234567890,"key":"mine","t":"<b>"}}`
	r.expect(transports.Sent, "", "method", `" Put"`, "body_merge", `{"key":{"deep":["_env:ROUTING_KEY"]}}`,
		"headers", `{"x-api-key":"_env:ROUTING_KEY","webhook-id":"other"}`)
	got := r.last()
	assert.Equal(t, []string{"PUT", `a"b`, "db-42", `{"key":{"deep":["a\"b"]},"n":12345678901234567890,"t":"<b>"}`},
		[]string{got.Method, got.Header.Get("X-Api-Key"), got.ID, string(got.Body)})

	r.expect(transports.Permanent, "profile.headers", "headers", `{"X-A":"canary\r\nX-Added: 1"}`)
	r.expect(transports.Permanent, "profile.bearer_token", "bearer_token", `"canary\nX-Added: 1"`)
	r.message = `{"body":[]}`
	r.expect(transports.Permanent, "must be a JSON object", "body_merge", `{"a":1}`)
}

func TestWebhookReplyGoesToTheClassifier(t *testing.T) {
	r := newRig(t, tt.NewWebhook(tt.Options{}))
	r.Script(tt.Reply{Status: 408}, tt.Reply{Body: "throttled", Header: http.Header{"Retry-After": {"5"}}})
	assert.False(t, r.expect(transports.Transient, "408").Reply.Classify)

	result := r.expect(transports.Sent, "", "classifier", `"app.classify"`)
	assert.Equal(t, &transports.Reply{Status: 200, Body: "throttled", Classify: true}, result.Reply)
	for verdict, want := range map[string]transports.Outcome{"ok": transports.Sent, "Retry": transports.Transient, "fail": transports.Permanent} {
		judged, ok := result.WithVerdict(verdict)
		assert.True(t, ok)
		assert.Equal(t, want, judged.Outcome)
		assert.Equal(t, 5*time.Second, judged.RetryAfter)
	}
	_, ok := result.WithVerdict("maybe")
	assert.False(t, ok)

	r.Script(tt.Reply{Body: "cut", Header: http.Header{"Content-Length": {"100"}}})
	r.expect(transports.Transient, "connection closed", "classifier", `"app.classify"`)
}

func TestAReplyThatSwitchesProtocolsHoldsNoWorker(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
		_, _ = io.Copy(io.Discard, conn)
		_ = conn.Close()
	}))
	defer server.Close()
	newRig(t, tt.NewWebhook(tt.Options{})).expect(transports.Permanent, "HTTP 101", "url", strconv.Quote(server.URL))
}

func TestWebhookKeepsABatchOfConnections(t *testing.T) {
	const batch = 250
	r := newRig(t, tt.NewWebhook(tt.Options{}))
	for round := 1; round <= 2; round++ {
		hold := make(chan struct{})
		for range batch {
			r.Script(tt.Reply{Hold: hold})
		}
		wait := r.sendTogether(batch)
		_, err := r.Wait(t.Context(), round*batch)
		require.NoError(t, err)
		close(hold)
		wait()
	}
	assert.Less(t, r.Stats().Connections, batch*3/2) // on a starved machine net/http gives up on a few
}

// BenchmarkSlowWebhook sends 500 at a time to an endpoint that takes 200 ms, so 2,500 a second
// is the ceiling.
func BenchmarkSlowWebhook(b *testing.B) {
	const batch = 500
	provider, set := tt.NewWebhook(tt.Options{TLS: true, Latency: 200 * time.Millisecond}), senders.New()
	defer provider.Close()
	defer set.CloseIdle()
	d := transports.Delivery{ID: "1", Profile: provider.Profile(), Message: transports.Message{Body: []byte(`{"n":1}`)}}
	results := make(chan transports.Result)
	for b.Loop() {
		for range batch {
			go func() { results <- set.Send(b.Context(), "webhook", d) }()
		}
		for range batch {
			assert.Equal(b, transports.Sent, (<-results).Outcome)
		}
	}
	b.ReportMetric(float64(batch*b.N)/b.Elapsed().Seconds(), "sends/s")
}
