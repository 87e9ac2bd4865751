// Package csl is the cluster state ledger: the one place that says who the members
// are, where each partition's replicas are, which is its primary and in what lease,
// and which queues exist. Every member keeps a copy, by Raft, and at most five vote.
//
// Open a Ledger on each node and give it to the storage manager:
//
//	ledger, err := csl.Open(csl.Config{
//		Node:      "n1",
//		Members:   []csl.Member{{Node: "n1"}, {Node: "n2"}, {Node: "n3"}},
//		Dir:       dir,
//		Transport: transport,
//	})
//
// The same call founds a cluster, restarts a node, and brings back one whose folder
// was wiped, damaged or restored from an old copy. From then on the ledger's leader
// acts on what the nodes Report: it replaces dead primaries, registers stores, moves
// replicas and keeps the cluster balanced.
//
// A method that changes the ledger returns once the change is synced on a majority
// of the voters and shows in this node's copy. If its context ends first it returns
// ErrUnavailable, and the change may yet be made.
package csl
