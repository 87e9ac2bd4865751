// Package nodesim runs whole nodes, all but their NATS front end, in virtual time: the real
// engine, storage manager and ledger, on a network and disks in memory.
//
// A seed chooses a cluster, a load and a schedule of faults. Then the faults stop, and the
// cluster must become whole with no operator. The parts know little of each other:
//
//	the run     mix.go, world.go, conclusion.go, trace.go
//	the nodes   node.go, process.go, frontend.go, disk.go, network.go
//	the load    load.go decides what to ask, and client.go asks it and notes it in history.go
//	the extras  extras.go and reading.go use a queue with subjects, retention and the like, which
//	            featuremodel.go, featurechecks.go and deliverychecks.go judge; timetable.go is one
//	            with schedules and markers
//	the faults  faults.go, damage.go
//	the checks  model.go and checks.go judge the history; replicas.go and availability.go
//	            watch the nodes
//
// A seed does not replay exactly. It fixes the cluster, the queues, and the kinds and times
// of the faults. The order of goroutines, and the product's own random numbers, differ from
// run to run. So a run keeps its trace, and one that fails saves it.
//
// Virtual time passes only while every goroutine waits for a channel, a timer or the like. To
// wait for a mutex does not count. So the disks are slow only in their syncs, through
// which a store holds no lock.
package nodesim
