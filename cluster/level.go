package cluster

// Level is a cluster's feature level: it says which formats and messages its nodes
// may use. It rises when every member runs a build that understands a higher one,
// and never falls.
type Level uint32

// The levels.
const (
	// Level1 is that of the first release.
	Level1 Level = 1
	// Level2 adds requests to a partition's primary, stored formats to which fields
	// can be added, zones, and changes to the number of replicas.
	Level2 Level = 2

	// NewestLevel is the highest that this build understands.
	NewestLevel = Level2
)
