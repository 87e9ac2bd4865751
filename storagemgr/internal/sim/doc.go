// Package sim runs one partition of a whole cluster, deterministically, from a seed.
//
// Packages fsm and worker, the advisories, the file store and the ledger's
// state and planner are the production code. The simulator stands in for what
// surrounds them: the clock, the network, the disk, the storage manager's
// goroutines, and consensus, which it models as one log that each node learns late.
//
// Each seed draws its own mix of faults, sizes and timings. While the faults run, an
// oracle that sees every disk checks the promises at each step. Then the faults stop,
// and the cluster must take puts again, make every replica whole and leave nothing
// behind. It has no operator, but for the two rare cases in operator.go.
//
//	go test ./storagemgr/internal/sim                                        the fixed seeds and the stories
//	go test ./storagemgr/internal/sim -run Seeds -seeds 100000 -timeout 0    a soak; -from picks its first seed
//	go test ./storagemgr/internal/sim -run Seeds -seed 4711                  one seed, with its trace
//	go run ./storagemgr/internal/sim/mutate                                  check that broken rules are noticed
//
// A seed means the same only for as long as neither the product nor the simulator
// changes. So a bug that a seed finds is kept as a story, which scripts the order
// of events by hand.
package sim
