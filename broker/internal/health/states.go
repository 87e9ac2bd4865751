package health

import (
	"fmt"
	"strings"

	"github.com/holdfast/holdfast/cluster"
)

// describeWait says what is amiss with a replica, without the name of its state: "PrimaryActive"
// and "ReplicaHealed" read as if all were well. For those two states it says ifServing.
func describeWait(report cluster.ReplicaReport, ifServing string) string {
	doing, why := "is not ready", report.Waiting
	switch report.State {
	case cluster.PrimaryActive, cluster.ReplicaHealed:
		doing = ifServing
	case cluster.PrimaryGathering, cluster.PrimaryCatchingUp, cluster.PrimaryReplicating:
		doing = "is taking over"
	case cluster.PrimaryPassive:
		doing = "is handing over"
	case cluster.ReplicaHealing:
		doing = "is catching up"
	case cluster.Failed:
		doing, why = "has failed", strings.TrimPrefix(why, "failed: ")
	}
	if why == "" {
		return doing
	}
	return fmt.Sprintf("%s (%s)", doing, why)
}
