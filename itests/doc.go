// Package itests holds the suites that run whole clusters: in this process, on real
// NATS and real or power-cuttable disks, and as real holdfast processes.
//
// The tests named TestUpgrade have the build tag "upgrade", because they build the first
// release from git history.
//
// The harness is in the files named harness_*_test.go. Below this package, bench is
// the comparison with JetStream.
package itests
