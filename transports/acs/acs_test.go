package acs

import (
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The GET vector is from test_hmac.py in Azure's Python SDK. The POST one was computed apart
// from this code, with the same key and date.
func TestSignatureVectors(t *testing.T) {
	for _, v := range []struct{ method, path, body, signature string }{
		{"GET", "/testPath?testQuery=yes", "", "il99+rd6V5O136roX/zVePCNle78HmvC4B7tu9zRH3I="},
		{"POST", sendPath, "banana", "QaytZdmk/wFaKUCVnphprAsAHK5W/g8O1U7+scpL6XA="},
	} {
		u, err := url.Parse("https://contoso.communicationservices.azure.com" + v.path)
		require.NoError(t, err)
		header := sign([]byte{0xa7}, v.method, u, []byte(v.body), time.Date(2022, 4, 13, 18, 9, 12, 0, time.UTC))
		assert.Equal(t, "HMAC-SHA256 SignedHeaders=x-ms-date;host;x-ms-content-sha256&Signature="+v.signature, header.Get("Authorization"))
	}
}
