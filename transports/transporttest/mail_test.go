package transporttest_test

import (
	"encoding/json"
	"net/mail"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pg_relay/transports"
	tt "pg_relay/transports/transporttest"
)

func TestMailArrivesWhole(t *testing.T) {
	each(t, mailers, tt.Options{}, func(t *testing.T, r *rig) {
		r.message = `{
			"to": ["Zoë Müller <zoe@example.com>", " \"Lovelace, Ada\" <ada@example.com> "],
			"cc": ["josé@example.com"], "bcc": ["hidden@example.com", "unseen@example.com"], "reply_to": "Help <help@example.com>",
			"subject": "Grüße, 世界 _env:HOME", "text": "one\n.\nzwölf", "html": "<p>zwölf</p>",
			"headers": {"X-Order": "№ 7", "List-Unsubscribe": "<https://example.com/u>"},
			"attachments": [
				{"filename": "résumé.pdf", "content_type": null, "content_base64": "AP8K\nDQ=="},
				{"filename": "empty", "content_type": "text/csv", "content_base64": ""}]}`
		r.expect(transports.Sent, "", "from", `"Shop <`+tt.From+`>"`)
		m := r.last().Mail
		assert.Equal(t, []mail.Address{{Name: "Zoë Müller", Address: "zoe@example.com"}, {Name: "Lovelace, Ada", Address: "ada@example.com"}}, m.To)
		assert.Equal(t, []mail.Address{{Address: "josé@example.com"}}, m.Cc)
		assert.Equal(t, []mail.Address{{Address: "hidden@example.com"}, {Address: "unseen@example.com"}}, m.Bcc)
		assert.Equal(t, []mail.Address{{Name: "Help", Address: "help@example.com"}}, m.ReplyTo)
		assert.Equal(t, "Grüße, 世界 _env:HOME", m.Subject)
		assert.Equal(t, "one\n.\nzwölf", m.Text)
		assert.Equal(t, "<p>zwölf</p>", m.HTML)
		assert.Equal(t, "№ 7", m.Header.Get("X-Order"))
		assert.Equal(t, "<https://example.com/u>", m.Header.Get("List-Unsubscribe"))
		assert.Equal(t, []tt.File{
			{Name: "résumé.pdf", ContentType: "application/pdf", Content: []byte{0, 255, 10, 13}},
			{Name: "empty", ContentType: "text/csv", Content: []byte{}},
		}, m.Files)
	})
}

func TestOddTextStaysText(t *testing.T) {
	each(t, mailers, tt.Options{}, func(t *testing.T, r *rig) {
		for _, text := range []string{strings.Repeat("x", 3000), strings.Repeat("é ", 900) + "é", "=?utf-8?q?plain?=", "100% %s"} {
			raw, err := json.Marshal(transports.Message{Bcc: []string{"a%s@example.com"}, Subject: text, HTML: text})
			require.NoError(t, err)
			r.message = string(raw)
			r.expect(transports.Sent, "")
			m := r.last().Mail
			assert.Equal(t, text, m.Subject)
			assert.Equal(t, text, strings.TrimSpace(m.HTML))
			assert.Equal(t, []mail.Address{{Address: "a%s@example.com"}}, m.Bcc)
		}
	})
}

func TestLineBreaksAddNoHeader(t *testing.T) {
	each(t, mailers, tt.Options{}, func(t *testing.T, r *rig) {
		for _, lineBreak := range []string{`\r\n`, `\n`, `\r`} {
			r.message = strings.ReplaceAll(`{"to": "=?utf-8?q?a=0D=0AX-Added=3A_1?= <a@example.com>", "subject": "s|X-Added: 1",
				"headers": {"X-Note": "n|X-Added: 1"}, "attachments": [{"filename": "f|X-Added 1", "content_base64": "AA=="}]}`, "|", lineBreak)
			r.expect(transports.Sent, "")
			m := r.last().Mail
			assert.Empty(t, m.Header.Get("X-Added"))
			assert.Equal(t, "a X-Added: 1", m.To[0].Name)
			assert.Equal(t, "s X-Added: 1", m.Subject)
			assert.Equal(t, "n X-Added: 1", m.Header.Get("X-Note"))
			assert.Equal(t, "f X-Added 1", m.Files[0].Name)
		}
	})
}

func TestBadMailNamesTheField(t *testing.T) {
	each(t, mailers, tt.Options{}, func(t *testing.T, r *rig) {
		const to = `{"to":"a@example.com",`
		for message, field := range map[string]string{
			`{"to":null,"subject":"canary"}`:                                    "to needs",
			`{"to":["a@example.com","canary@example.com\r\nX-Added: 1"]}`:       "to[2/2] must",
			to + `"bcc":["canary@example.com, b@example.com"]}`:                 "bcc[1/1] must",
			to + `"cc":[null]}`:                                                 "cc[1/1] is required",
			to + `"reply_to":"canary\n<b@example.com>"}`:                        "reply_to must",
			to + `"headers":{"canary\r\nX-Added":"1"}}`:                         "headers has",
			to + `"headers":{"bcc":"canary@example.com"}}`:                      "headers may not set Bcc",
			to + `"attachments":[{"filename":"canary","content_base64":"!"}]}`:  "attachments[1/1].content_base64",
			to + `"attachments":[{"filename":"f","content_type":"a/b\nX: 1"}]}`: "attachments[1/1].content_type",
			to + `"attachments":[{"name":"canary"}]}`:                           "attachments.name is not a known key",
			to + `"body":"canary"}`:                                             "body is for webhooks",
			to + `"canary@example.com":1}`:                                      "(odd key)",
		} {
			r.message = message
			r.expect(transports.Permanent, "message."+field)
		}
		assert.Zero(t, r.Stats().Connections)
	})
}

func TestGmailRateLimitsAreTransient(t *testing.T) {
	r := newRig(t, tt.NewGmail(tt.Options{}))
	for reason, outcome := range map[string]transports.Outcome{
		"rateLimitExceeded": transports.Transient, "userRateLimitExceeded": transports.Transient, "domainPolicy": transports.Permanent,
	} {
		r.Script(tt.Reply{Status: 403, Body: `{"error":{"code":403,"errors":[{"reason":"` + reason + `"}]}}`})
		r.expect(outcome, "HTTP 403 "+reason)
	}
}

func TestGmailKeyFileAsObjectGivesTheTokenURL(t *testing.T) {
	r := newRig(t, tt.NewGmail(tt.Options{}))
	r.expect(transports.Sent, "", "service_account_json", r.Settings()["service_account_json"], "token_url", "null")
}

func TestACSNeedsASubject(t *testing.T) {
	r := newRig(t, tt.NewACS(tt.Options{}))
	r.message = `{"to":"a@example.com","text":"t"}`
	r.expect(transports.Permanent, "message.subject is required")
}
