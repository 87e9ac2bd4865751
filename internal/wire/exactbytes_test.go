package wire

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAStoredMessageKeepsBytesThatAreNotUTF8(t *testing.T) {
	m := StoredMessage{Subject: "caf\xe9", Headers: map[string][]string{"Odd": {"", "\xff"}, "Plain": {"é\ufffd"}}, Body: []byte{}}
	encoded := Encode(m)
	require.JSONEq(t, `{"seq":0, "time":"0001-01-01T00:00:00Z", "body":"", "size":0,
		"subject":"caf\ufffd", "headers":{"Odd":["","\ufffd"], "Plain":["é\ufffd"]},
		"subject_base64":"Y2Fm6Q==", "headers_base64":{"Odd":["","/w=="]}}`, string(encoded))
	var read StoredMessage
	require.NoError(t, DecodeReply(encoded, &read))
	require.Equal(t, m, read)
	require.NotContains(t, string(Encode(StoredMessage{Subject: "café", Headers: map[string][]string{"A": {"b"}}})), "base64")
}
