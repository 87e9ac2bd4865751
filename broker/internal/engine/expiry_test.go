package engine_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/duration"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/storagemgr"
)

func TestAClockThatIsSetForwardExpiresNothingAtOnce(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	u := w.create("jobs", queueconf.Settings{Limits: queueconf.Limits{MaxAge: new(duration.Duration(time.Hour))}})
	u.put("young")
	w.clockAhead.Store(int64(24 * time.Hour))
	require.Equal(t, []string{"young"}, u.fetch(1).bodies)
}
