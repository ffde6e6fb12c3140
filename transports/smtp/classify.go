package smtp

import (
	"context"
	"errors"
	"fmt"
	"net/textproto"
	"regexp"

	"pg_relay/transports"
)

var enhancedCode = regexp.MustCompile(`^[45]\.\d{1,3}\.\d{1,3}\b`)

// failed classifies the error of a step: only a 5xx reply is permanent. Of a reply it keeps
// the numbers, since the text often quotes an address.
func failed(ctx context.Context, step string, err error) *transports.Failure {
	result := transports.Result{Outcome: transports.Transient}
	reply, replied := errors.AsType[*textproto.Error](err)
	switch {
	case replied:
		result.Detail = fmt.Sprintf("SMTP %d", reply.Code)
		if code := enhancedCode.FindString(reply.Msg); code != "" {
			result.Detail += " " + code
		}
		if reply.Code/100 == 5 {
			result.Outcome = transports.Permanent
		}
	case ctx.Err() != nil: // err only says that we closed the socket
		result = transports.ResultOf(ctx.Err())
	case errors.Is(err, errReplyTooLong):
		result.Detail = errReplyTooLong.Error()
	default:
		result = transports.ResultOf(err)
	}
	result.Detail = step + ": " + result.Detail
	return &transports.Failure{Result: result}
}

// replyCode is 0 when err is not a server's reply.
func replyCode(err error) int {
	if reply, ok := errors.AsType[*textproto.Error](err); ok {
		return reply.Code
	}
	return 0
}
