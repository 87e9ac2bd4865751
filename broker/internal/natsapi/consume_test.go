package natsapi

import (
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
)

func TestAConsumerIsKnownByItsInbox(t *testing.T) {
	inbox, other := nats.NewInbox(), nats.NewInbox()
	require.Equal(t, consumerAt(inbox+".1"), consumerAt(inbox+".Zx81kQp0"))
	require.NotEqual(t, consumerAt(inbox+".1"), consumerAt(other+".1"))
	require.NotEqual(t, consumerAt(inbox), consumerAt(other))
	require.NotEqual(t, consumerAt("_INBOX.workers."+inbox[7:]), consumerAt("_INBOX.workers."+other[7:]))
	require.NotZero(t, consumerAt("x"))
}
