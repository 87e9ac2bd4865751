package cluster

import "fmt"

// Zone names nodes that may fail together, such as those in one rack or one availability
// zone. A node with the empty Zone is taken to share its fate with no other.
type Zone string

const maxZoneName = 64

// Validate reports why z cannot name a zone. The empty Zone is valid.
func (z Zone) Validate() error {
	if len(z) > maxZoneName {
		return fmt.Errorf("zone %.80q must have at most %d characters", string(z), maxZoneName)
	}
	for _, r := range z {
		if !inName(r) && r != '.' {
			return fmt.Errorf("zone %q holds %q; use only A-Z a-z 0-9 . _ -", string(z), r)
		}
	}
	return nil
}
