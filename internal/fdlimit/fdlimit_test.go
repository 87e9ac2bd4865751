package fdlimit

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSharesAddUpToTheLimit(t *testing.T) {
	for limit := 32; limit < 1<<21; limit += 1 + limit/16 {
		shares := Split(limit)
		require.Equal(t, limit, shares.Storage+shares.Clients+shares.HTTP+shares.Remainder, "%+v", shares)
	}
}

func TestSharesOfCommonLimits(t *testing.T) {
	require.Equal(t, Shares{Storage: minStorage, Clients: minClients, HTTP: minHTTP}, Split(0))
	require.Equal(t, Shares{Storage: 16, Clients: 12, HTTP: 4, Remainder: 32}, Split(64))
	require.Equal(t, Shares{Storage: 218, Clients: 545, HTTP: 109, Remainder: 152}, Split(1024))
	require.Equal(t, Shares{Storage: 16256, Clients: 48512, HTTP: 256, Remainder: 512}, Split(65536))
}
