package client

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/internal/wire/wiretest"
)

func TestEverySettingSurvivesTheRoundTripAndCanBeUpdated(t *testing.T) {
	for name, one := range wiretest.EachSetting[wire.Settings](t) {
		require.Equal(t, one, settingsOf(one).encode(), name)
		require.Equal(t, one, changes(wire.Settings{}, one), name)
		require.Zero(t, changes(one, one), name)

		reset := string(wire.Encode(changes(one, wire.Settings{})))
		require.Regexp(t, `^\{"`+name+`":[^,]+\}$`, reset)
		require.NotContains(t, reset, "null", name)
	}
	for name, one := range wiretest.EachSetting[wire.Policy](t) {
		require.Equal(t, one, policyOf(one).encode(), name)
	}
}
