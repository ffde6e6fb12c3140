package transports

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"syscall"
)

// describeNetworkError names the kind of err, whose own text may quote a host or URL.
func describeNetworkError(err error) string {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "proxyconnect" {
		return "proxy: " + describeNetworkError(op.Err)
	}
	netErr, isNet := errors.AsType[net.Error](err)
	switch {
	case errors.Is(err, context.Canceled):
		return "cancelled"
	case is[*net.DNSError](err):
		return "host name lookup failed"
	case isNet && netErr.Timeout():
		return "timed out"
	case is[x509.UnknownAuthorityError](err):
		return "TLS certificate is signed by an unknown authority"
	case is[x509.HostnameError](err):
		return "TLS certificate is for another host name"
	case is[*tls.CertificateVerificationError](err):
		return "TLS certificate is expired or invalid"
	case is[tls.RecordHeaderError](err):
		return "the server does not speak TLS on this port"
	case errors.Is(err, syscall.ECONNREFUSED):
		return "connection refused"
	case errors.Is(err, syscall.EHOSTUNREACH), errors.Is(err, syscall.ENETUNREACH):
		return "host unreachable"
	case errors.Is(err, syscall.EMFILE):
		return "too many open files; raise the Processor's file limit"
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF),
		errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
		return "connection closed by the server"
	default:
		return "network or protocol error"
	}
}

func is[E error](err error) bool {
	var target E
	return errors.As(err, &target)
}
