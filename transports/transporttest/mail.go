package transporttest

import (
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"mime/quotedprintable"
	"net/http"
	"net/mail"
	"net/textproto"
	"strings"
)

// Mail is a mail as its reader would see it, with line ends as "\n".
type Mail struct {
	From                 mail.Address
	To, Cc, Bcc, ReplyTo []mail.Address
	Subject, Text, HTML  string
	Header               http.Header // decoded
	Files                []File
}

// File is an attachment.
type File struct {
	Name, ContentType string
	Content           []byte
}

// receiveMIME parses a mail back with the standard library alone.
func receiveMIME(raw []byte) (Received, error) {
	for line := range bytes.Lines(raw) {
		if len(line) > 1000 {
			return Received{}, errors.New("line too long")
		}
	}
	msg, err := mail.ReadMessage(bytes.NewReader(raw))
	if err != nil {
		return Received{}, err
	}
	m := Mail{Header: http.Header{}}
	for name, values := range msg.Header {
		for _, value := range values {
			m.Header.Add(name, decodeWords(value))
		}
	}
	m.Subject = m.Header.Get("Subject")
	var from []mail.Address
	for name, into := range map[string]*[]mail.Address{"From": &from, "To": &m.To, "Cc": &m.Cc, "Bcc": &m.Bcc, "Reply-To": &m.ReplyTo} {
		list, err := msg.Header.AddressList(name)
		if err != nil && !errors.Is(err, mail.ErrHeaderNotPresent) {
			return Received{}, err
		}
		for _, address := range list {
			*into = append(*into, *address)
		}
	}
	if _, err = msg.Header.Date(); err != nil || len(from) != 1 || from[0].Address != From {
		return Received{}, errors.New("needs a Date, and the account's address as From")
	}
	m.From = from[0]
	err = m.readPart(textproto.MIMEHeader(msg.Header), msg.Body)
	id, _, _ := strings.Cut(strings.TrimPrefix(msg.Header.Get("Message-Id"), "<"), "@")
	return Received{ID: id, Mail: m}, err
}

func (m *Mail) readPart(header textproto.MIMEHeader, body io.Reader) error {
	mediaType, params, err := mime.ParseMediaType(header.Get("Content-Type"))
	if err != nil {
		return err
	}
	if strings.HasPrefix(mediaType, "multipart/") {
		return m.readParts(multipart.NewReader(body, params["boundary"]))
	}
	switch header.Get("Content-Transfer-Encoding") {
	case "base64":
		body = base64.NewDecoder(base64.StdEncoding, body)
	case "quoted-printable":
		body = quotedprintable.NewReader(body)
	}
	content, err := io.ReadAll(body)
	text := strings.ReplaceAll(string(content), "\r\n", "\n")
	switch disposition, params, _ := mime.ParseMediaType(header.Get("Content-Disposition")); {
	case disposition == "attachment":
		m.Files = append(m.Files, File{Name: decodeWords(params["filename"]), ContentType: mediaType, Content: content})
	case mediaType == "text/html":
		m.HTML = text
	default:
		m.Text = text
	}
	return err
}

func (m *Mail) readParts(parts *multipart.Reader) error {
	for {
		part, err := parts.NextRawPart()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = m.readPart(part.Header, part)
		}
		if err != nil {
			return err
		}
	}
}

func decodeWords(text string) string {
	if decoded, err := new(mime.WordDecoder).DecodeHeader(text); err == nil {
		return decoded
	}
	return text
}
