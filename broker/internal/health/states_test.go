package health

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
)

func TestAnOutageIsWordedAsOne(t *testing.T) {
	facts := healthy()
	facts.Ledger.Leader, facts.Waiting = "", errors.New("ledger: waiting for b; partition 0: its primary, a, is not ready")
	facts.report(0).CaughtUp, facts.report(0).Waiting = false, "no majority: waiting for b, c"
	facts.report(1).State, facts.report(1).CaughtUp, facts.report(1).Waiting = cluster.Failed, false, "failed: bad disk"
	require.Equal(t, []string{
		"the ledger has no leader, so no primary can be replaced and no queue changed",
		"a is not available: ledger: waiting for b",
		"partition 0 takes no puts: its primary, a, cannot commit (no majority: waiting for b, c)",
		"partition 0: the replica on b has failed (bad disk)",
	}, Assess(*facts).Problems)
}
