package acs

import (
	"net/mail"

	"pg_relay/transports/internal/mimemail"
)

// idHeader carries the stable identity, because the service makes its own Message-ID.
const idHeader = "X-Pg-Relay-Id"

type request struct {
	SenderAddress string `json:"senderAddress"`
	Content       struct {
		Subject   string `json:"subject"`
		PlainText string `json:"plainText,omitempty"`
		HTML      string `json:"html,omitempty"`
	} `json:"content"`
	Recipients struct {
		To  []address `json:"to"`
		Cc  []address `json:"cc,omitempty"`
		Bcc []address `json:"bcc,omitempty"`
	} `json:"recipients"`
	ReplyTo     []address         `json:"replyTo,omitempty"`
	Headers     map[string]string `json:"headers"`
	Attachments []attachment      `json:"attachments,omitempty"`
}

type address struct {
	Address     string `json:"address"`
	DisplayName string `json:"displayName,omitempty"`
}

type attachment struct {
	Name        string `json:"name"`
	ContentType string `json:"contentType"`
	Content     []byte `json:"contentInBase64"`
}

func newRequest(m *mimemail.Mail) request {
	r := request{SenderAddress: m.From.Address, ReplyTo: addresses(m.ReplyTo), Headers: m.Headers}
	r.Headers[idHeader] = m.ID
	r.Content.Subject, r.Content.PlainText, r.Content.HTML = m.Subject, m.Text, m.HTML
	if m.Text == "" && m.HTML == "" {
		r.Content.PlainText = " " // a mail that is all subject still needs a body here
	}
	r.Recipients.To, r.Recipients.Cc, r.Recipients.Bcc = addresses(m.To), addresses(m.Cc), addresses(m.Bcc)
	for _, file := range m.Files {
		r.Attachments = append(r.Attachments, attachment(file))
	}
	return r
}

func addresses(list []*mail.Address) []address {
	out := make([]address, len(list))
	for i, a := range list {
		out[i] = address{Address: a.Address, DisplayName: a.Name}
	}
	return out
}
