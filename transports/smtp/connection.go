package smtp

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/mail"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	gosmtp "github.com/wneessen/go-mail/smtp"

	"pg_relay/transports"
	"pg_relay/transports/internal/mimemail"
)

// maxReplyBytes caps all that a server may say during one attempt.
const maxReplyBytes = 1 << 20

var errReplyTooLong = errors.New("the server's reply is too long")

// socket stops reading when its budget is spent; textproto would read a line of any length.
type socket struct {
	net.Conn
	budget int
}

func (s *socket) Read(p []byte) (int, error) {
	if s.budget <= 0 {
		return 0, errReplyTooLong
	}
	n, err := s.Conn.Read(p)
	s.budget -= n
	return n, err
}

// connection owns its socket, because the SMTP client knows no context.
type connection struct {
	socket *socket
	client *gosmtp.Client
	// release undoes bind, and reports false if the context has already closed the socket.
	release func() bool
}

// bind gives the connection to one attempt: the end of ctx closes it.
func (c *connection) bind(ctx context.Context) {
	c.socket.budget = maxReplyBytes
	c.release = context.AfterFunc(ctx, func() { _ = c.socket.Close() })
}

func (c *connection) close() {
	c.release()
	_ = c.socket.Close()
}

// quit says goodbye without letting a silent server hold up a shutdown.
func (c *connection) quit() {
	_ = c.socket.SetDeadline(time.Now().Add(250 * time.Millisecond))
	_ = c.client.Quit()
	c.close()
}

func dial(ctx context.Context, p *profile) (*connection, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(p.Host, strconv.Itoa(int(p.Port))))
	if err != nil {
		return nil, failed(ctx, "connect", err)
	}
	c := &connection{socket: &socket{Conn: conn}}
	c.bind(ctx)
	if err = c.greet(ctx, p); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *connection) greet(ctx context.Context, p *profile) (err error) {
	var conn net.Conn = c.socket
	if p.TLS == tlsImplicit {
		conn = tls.Client(conn, p.tlsConfig())
	}
	if c.client, err = gosmtp.NewClient(conn, p.Host); err != nil {
		return failed(ctx, "greeting", err)
	}
	name, err := os.Hostname()
	if err != nil {
		name = "localhost"
	}
	if err = c.client.Hello(name); err != nil {
		return failed(ctx, "EHLO", err)
	}
	if p.TLS != tlsStart {
		return nil
	}
	if offered, _ := c.client.Extension("STARTTLS"); !offered {
		return &transports.FieldError{Field: "profile.tls", Problem: "is starttls, which the server does not offer; check port and tls", Transient: true}
	}
	if err = c.client.StartTLS(p.tlsConfig()); err != nil {
		return failed(ctx, "STARTTLS", err)
	}
	return nil
}

func (c *connection) login(p *profile, token string) error {
	_, list := c.client.Extension("AUTH")
	offered := strings.Fields(strings.ToLower(list))
	onlyLogin := slices.Contains(offered, authLogin) && !slices.Contains(offered, authPlain)
	const cleartextChecked = true // by profile.validateAuth
	switch {
	case p.Username == "":
		return nil
	case p.Auth == authXOAuth2:
		return c.client.Auth(gosmtp.XOAuth2Auth(p.Username, token))
	case p.Auth == authLogin, p.Auth == "" && onlyLogin:
		return c.client.Auth(gosmtp.LoginAuth(p.Username, p.Password, p.Host, cleartextChecked))
	default:
		return c.client.Auth(gosmtp.PlainAuth("", p.Username, p.Password, p.Host, cleartextChecked))
	}
}

func (c *connection) mailFrom(ctx context.Context, m *mimemail.Mail) error {
	// A mail marked SMTPUTF8 bounces at any later hop without it, so ask only when needed.
	needsUTF8 := slices.ContainsFunc(slices.Concat(m.To, m.Cc, m.Bcc, m.ReplyTo, []*mail.Address{m.From}), func(a *mail.Address) bool {
		return strings.ContainsFunc(a.Address, func(r rune) bool { return r > unicode.MaxASCII })
	})
	c.client.SkipSMTPUTF8(!needsUTF8)
	if err := c.client.Mail(envelope(m.From)); err != nil {
		return failed(ctx, "MAIL FROM", err)
	}
	return nil
}

func (c *connection) deliver(ctx context.Context, m *mimemail.Mail, raw []byte) error {
	for _, group := range []struct {
		kind string
		list []*mail.Address
	}{{"to", m.To}, {"cc", m.Cc}, {"bcc", m.Bcc}} {
		for i, address := range group.list {
			if err := c.client.Rcpt(envelope(address)); err != nil {
				failure := failed(ctx, "RCPT "+mimemail.Position(group.kind, i, len(group.list)), err)
				if replyCode(err) == 552 { // RFC 5321 4.5.3.1.10
					failure.Result.Outcome = transports.Transient
				}
				return failure
			}
		}
	}
	data, err := c.client.Data()
	if err == nil {
		_, err = data.Write(raw)
	}
	if err == nil {
		err = data.Close()
	}
	if err != nil {
		return failed(ctx, "DATA", err)
	}
	return nil
}

// envelope drops the display name, and adds angle brackets and any quoting.
func envelope(a *mail.Address) string { return (&mail.Address{Address: a.Address}).String() }
