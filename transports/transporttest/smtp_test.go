package transporttest_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"pg_relay/transports"
	tt "pg_relay/transports/transporttest"
)

func TestSMTPWithEachTLSAndAuth(t *testing.T) {
	for _, security := range []string{"starttls", "implicit", "none"} {
		for _, auth := range []string{"", "plain", "login", "xoauth2"} {
			t.Run(security+"/"+auth, func(t *testing.T) {
				t.Parallel()
				r := newRig(t, tt.NewSMTP(tt.Options{SMTPTLS: security, SMTPAuth: auth}))
				r.expect(transports.Sent, "", "tls", `"`+strings.ToUpper(security)+`"`)
				assert.Equal(t, "<db-42@example.com>", r.last().Mail.Header.Get("Message-Id"))
				assert.Equal(t, "body-canary\n", r.last().Mail.Text)
				if auth == "plain" || auth == "login" {
					r.expect(transports.Sent, "", "auth", "null")
					r.expect(transports.Permanent, "AUTH: SMTP 535 5.7.8", "password", `"wrong-canary"`)
				}
			})
		}
	}
}

func TestSMTPNamesARejectedRecipientByPosition(t *testing.T) {
	r := newRig(t, tt.NewSMTP(tt.Options{}))
	r.message = `{"to":["canary1@example.com","canary2@example.com","canary3@example.com"],"cc":"canary4@example.com","bcc":"canary5@example.com"}`
	r.Script(tt.Reply{Status: 550, Recipient: 2}, tt.Reply{Status: 450, Recipient: 4}, tt.Reply{Status: 552, Recipient: 5})
	r.expect(transports.Permanent, "RCPT to[2/3]: SMTP 550 5.1.1")
	r.expect(transports.Transient, "cc[1/1]")
	r.expect(transports.Transient, "bcc[1/1]: SMTP 552")
	assert.Empty(t, r.Received())
}

func TestSMTPNeverWeakensTLS(t *testing.T) {
	plain := newRig(t, tt.NewSMTP(tt.Options{SMTPTLS: "none", SMTPAuth: "plain"}))
	plain.expect(transports.Transient, "does not offer", "tls", "null")
	plain.expect(transports.Transient, "does not speak TLS", "tls", `"implicit"`)
	assert.ErrorContains(t, plain.senders["smtp"].Check(transports.Delivery{ID: "1", Profile: plain.Profile("host", `"mail.example.com"`)}), "in the clear")

	for _, security := range []string{"starttls", "implicit"} {
		newRig(t, tt.NewSMTP(tt.Options{SMTPTLS: security, Untrusted: true})).expect(transports.Transient, "unknown authority")
		r := newRig(t, tt.NewSMTP(tt.Options{SMTPTLS: security}))
		r.expect(transports.Transient, "another host name", "host", `"localhost"`)
		r.expect(transports.Transient, "profile.ca_file", "ca_file", `"`+t.TempDir()+`"`)
	}
}

func TestSMTPCapsTheReply(t *testing.T) {
	r := newRig(t, tt.NewSMTP(tt.Options{}))
	r.Script(tt.Reply{Status: 451, Body: strings.Repeat(strings.Repeat("x", 500)+"\n", 2500)})
	r.expect(transports.Transient, "DATA: the server's reply is too long")
	r.expect(transports.Sent, "")
}

func TestSMTPWritesALongMessageIDOnOneLine(t *testing.T) {
	r, id := newRig(t, tt.NewSMTP(tt.Options{})), strings.Repeat("7", 70)
	result := r.senders.Send(t.Context(), "smtp", transports.Delivery{
		ID: id, Profile: r.Profile(), Message: transports.Message{To: []string{"a@example.com"}},
	})
	assert.Equal(t, transports.Sent, result.Outcome)
	assert.Contains(t, string(r.last().Body), "Message-ID: <"+id+"@example.com>\r\n")
	assert.Len(t, r.last().Mail.Header.Values("Message-Id"), 1)
}

func TestSMTPHostMayEndInALineBreak(t *testing.T) {
	newRig(t, tt.NewSMTP(tt.Options{})).expect(transports.Sent, "SMTP 250", "host", `"127.0.0.1\r\n"`)
}
