package natsurl

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRedact(t *testing.T) {
	for urls, want := range map[string]string{
		"nats://a:4222,nats://b:4222":    "nats://a:4222,nats://b:4222",
		"tls://u:p,/@ss@a:4222":          "tls://xxxxx@a:4222",
		"token@a":                        "xxxxx@a",
		"nats://u:p@a:1, nats://u:p@b:2": "nats://xxxxx@b:2",
	} {
		require.Equal(t, want, Redact(urls))
	}
}
