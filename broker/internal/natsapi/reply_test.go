package natsapi

import (
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/internal/wire"
)

// An empty fetch is answered with an empty body, which is all that deleting a stream takes.
func TestNoReplyIsOneThatJetStreamWouldActOn(t *testing.T) {
	r := &replier{prefix: wire.DefaultPrefix, directory: func() *catalog.Directory { return &catalog.Directory{} }}
	for reply, admitted := range map[string]bool{
		"$JS.API.STREAM.DELETE.S": false, "$JS.hf.API.STREAM.DELETE.S": false, "$JS.ACK.S.C.1.1.1.1.0": true, "_INBOX.a": true,
		"$KV.bucket.key": false, "$O.bucket.M.name": false, "$SYS.REQ.ACCOUNT.PING.CONNZ": false, "$money.reply": true,
	} {
		require.Equal(t, admitted, r.admits(&nats.Msg{Reply: reply}), reply)
	}
}
