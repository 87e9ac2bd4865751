package natsapi

import (
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
)

func TestHandedOverPutsArriveWholeOrNotAtAll(t *testing.T) {
	puts := []*nats.Msg{
		{Subject: "a", Reply: "r", Header: nats.Header{"K": {"1", ""}, "": {"\xff"}}, Data: []byte("body")},
		{Subject: "b", Data: []byte("x")},
	}
	data := encodePuts(puts)
	require.Equal(t, puts, decodePuts(data))
	for length := range data {
		got := decodePuts(data[:length])
		require.Less(t, len(got), len(puts))
		require.Equal(t, puts[:len(got)], append([]*nats.Msg{}, got...))
	}
}

func TestEachHandedOverPutStandsForOneCopy(t *testing.T) {
	put := func(id string) *nats.Msg { return &nats.Msg{Subject: "a", Header: nats.Header{"Nats-Msg-Id": {id}}} }
	inherited := newInheritedPuts([]*nats.Msg{put("1"), put("1"), put("2")})
	require.False(t, inherited.isCopy(put("3")))
	require.True(t, inherited.isCopy(put("1")))
	require.True(t, inherited.isCopy(put("1")))
	require.False(t, inherited.isCopy(put("1")))
}
