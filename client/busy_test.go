package client

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/wire"
)

func TestBusyFromAReplacedPrimaryDoesNotHideTheRealAnswer(t *testing.T) {
	r, s := newRig(t, nil), newStore(nil)
	r.serve(putSubject, func(m *nats.Msg) []byte {
		assert.NoError(t, m.Respond(refuse(wire.CodeBusy)))
		return s.answer(m)
	})
	receipt, err := r.Put(t.Context(), "q", Message{Body: []byte("a")})
	require.NoError(t, err)
	require.Equal(t, uint64(1), receipt.Seq)
	require.Equal(t, []string{"a"}, s.stored())
}

func TestAPutThatOnlyEverHeardBusyIsInDoubt(t *testing.T) {
	t.Parallel()
	r := newRig(t, nil, WithPatience(100*time.Millisecond))
	r.serve(putSubject, always(refuse(wire.CodeBusy)))
	_, err := r.Put(t.Context(), "q", Message{})
	require.ErrorIs(t, err, ErrOutcomeUnknown)
}
