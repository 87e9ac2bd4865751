package metrics

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/peernet"
	"github.com/holdfast/holdfast/internal/release"
)

// maxGroups bounds a scrape. Past it, the queues with the smallest backlogs have
// no series of their own.
const maxGroups = 5000

func (s Sample) writeNode(w writer) {
	w.with("version", release.Version()).with("peer_protocol", strconv.Itoa(peernet.Version)).gauge("build_info", 1, "The running build.")
	w.flag("available", s.Available, "Whether /readyz answers 200.")
	w.gauge("problems", float64(len(s.Status.Problems)), "Problems that the cluster's status lists.")
	w.flag("ledger_leader", s.Status.LedgerLeader == s.Status.Node, "Whether this node leads the ledger.")
	w.gauge("queues", float64(s.Status.Queues), "Queues in the cluster.")
	if s.Status.Level != 0 {
		w.gauge("feature_level", float64(s.Status.Level), "The cluster's feature level.")
		w.flag("zones_not_spread", len(s.Status.NotSpread) > 0, "Whether nodes have zones, and the loss of one might stop something.")
	}
	if s.DiskFree >= 0 {
		w.gauge("disk_free_bytes", float64(s.DiskFree), "Free space on the node's disk, its reserve aside.")
	}
	w.flag("reload_failed", s.ReloadFailed, "Whether the last reload failed.")
	for use, expiry := range s.Expiries {
		w.with("use", string(use)).gauge("certificate_expiry_timestamp_seconds", float64(expiry.Unix()), "When a certificate in force expires.")
	}
	for _, member := range s.Status.Nodes {
		w.with("member", member.Name).flag("member_alive", member.Alive, "Whether this node hears a member's heartbeats.")
		if member.Name == s.Status.Node {
			w.flag("disk_full", member.DiskFull, "Whether the disk is down to its reserve.")
		}
	}
	w.counter("peer_sent_bytes", s.Peers.SentBytes, "Bytes sent to other nodes.")
	w.counter("peer_received_bytes", s.Peers.ReceivedBytes, "Bytes received from other nodes.")
	w.counter("peer_dropped_messages", s.Peers.Dropped, "Messages not sent, because a peer or NATS was slow or away.")
	w.counter("peer_refused_messages", s.Peers.Refused, "Messages refused as malformed, of another version or from another cluster.")
}

func (s Sample) writePartitions(node writer) {
	for _, p := range s.Status.Partitions {
		w := node.with("partition", label(cluster.PartitionID(p.ID)))
		w.flag("partition_active", p.Active, "Whether the partition's primary takes puts.")
		w.gauge("partition_lease", float64(p.Lease), "The partition's lease, which rises each time a primary is named.")
		for _, r := range p.Replicas {
			if r.Node == s.Status.Node {
				w.gauge("replica_lag_frames", float64(r.Lag), "Committed frames that this node's replica lacks.")
			}
		}
	}
}

func (s Sample) writeReplicas(node writer) {
	for _, r := range s.Replicas {
		w := node.with("partition", label(r.Partition))
		for state := cluster.Unknown; state <= cluster.Dropped; state++ {
			w.with("state", state.String()).flag("replica_state", r.State == state, "Whether the replica is in a state.")
		}
		w.flag("replica_lost", r.Lost, "Whether the replica may have forgotten something, and so counts for nothing.")
		w.gauge("replica_damaged_frames", float64(r.Holes), "Damaged frames that await repair.")
		w.gauge("replica_disk_bytes", float64(r.DiskBytes), "Size of the replica's log.")
		w.gauge("replica_in_flight_bytes", float64(r.InFlightBytes), "Appends that are not yet applied.")
		w.counter("replica_applied_records", r.Records, "Records applied.")
		w.counter("replica_applied_bytes", r.Bytes, "Bytes of records applied.")
		w.counter("replica_failures", r.Faults, "Times that the replica has failed.")
		w.counter("replica_repaired_frames", r.RepairedFrames, "Damaged frames replaced from a peer.")
		w.counter("replica_caught_up_bytes", r.CaughtUpBytes, "Bytes copied from peers to catch up.")
		w.counter("replica_scrubbed_bytes", r.ScrubbedBytes, "Bytes read back to verify their checksums.")
		w.counter("replica_checkpoints", r.Checkpoints, "Checkpoints written.")
		w.counter("replica_snapshots_sent", r.SnapshotsLent, "Snapshots made for peers.")
		w.counter("replica_snapshots_installed", r.SnapshotsInstalled, "Snapshots installed from peers.")
		w.counter("replica_stale_messages", r.StaleMessages, "Peer messages refused for their lease or their sender.")
		w.counter("advisories_buffered", r.AdvisoriesBuffered, "Advisories kept because they came too soon to be judged.")
		w.counter("advisories_dropped", r.AdvisoriesDropped, "Advisories from an old lease or the wrong node.")
	}
}

func (s Sample) writeQueues(w writer) {
	q := s.Queues
	w.counter("puts", q.Puts, "Messages stored.")
	w.counter("put_bytes", q.PutBytes, "Bytes of messages stored.")
	w.counter("put_duplicates", q.Duplicates, "Puts recognised as repeats.")
	for code, count := range s.API.Refusals {
		w.with("reason", code.Error()).counter("put_refusals", count, "Puts, or batches of them, answered with an error.")
	}
	w.counter("deliveries", q.Deliveries, "Messages delivered.")
	w.counter("redeliveries", q.Redeliveries, "Deliveries after a message's first.")
	w.counter("confirms", q.Confirms, "Messages confirmed.")
	w.counter("deaths", q.Deaths, "Messages that a group has given up on.")
	w.counter("dropped_requests", s.API.Dropped, "Requests with a forbidden reply subject, and replies that NATS did not take.")
	w.counter("carried_bytes", q.CarriedBytes, "Bytes of old messages rewritten so that their segment can be reclaimed.")

	queues := slices.SortedFunc(slices.Values(q.Queues), func(a, b engine.QueueStats) int {
		return cmp.Or(cmp.Compare(b.Messages-b.Retained, a.Messages-a.Retained), cmp.Compare(a.Name, b.Name))
	})
	written, groups := 0, 0
	for ; written < len(queues) && groups < maxGroups; written++ {
		writeQueue(w.with("queue", queues[written].Name), queues[written])
		groups += max(1, len(queues[written].Groups))
	}
	w.gauge("queues_omitted", float64(len(queues)-written), "Queues led here that have no series of their own, because there are too many.")
}

func writeQueue(queue writer, q engine.QueueStats) {
	queue.gauge("queue_messages", float64(q.Messages), "Messages kept.")
	queue.gauge("queue_bytes", float64(q.Bytes), "Bytes of messages kept.")
	queue.gauge("queue_retained", float64(q.Retained), "Messages kept that no group owes.")
	queue.gauge("queue_groups", float64(q.GroupCount), "Groups of the queue.")
	queue.gauge("queue_groups_omitted", float64(q.GroupCount-len(q.Groups)), "Groups that have no series of their own, because the queue has too many.")
	queue.counter("queue_puts", uint64(q.LastSeq), "Messages ever stored in the queue.")
	queue.counter("queue_expired", q.Expired, "Messages deleted because they reached max_age.")
	for _, g := range q.Groups {
		w := queue.with("group", g.Name)
		w.gauge("group_backlog", float64(g.Backlog()), "Messages that the group has neither confirmed nor given up on.")
		w.gauge("group_ready", float64(g.Ready), "Messages that a fetch would get now.")
		w.gauge("group_delayed", float64(g.Delayed), "Messages whose delay or back-off has not passed.")
		w.gauge("group_blocked", float64(g.Blocked), "Messages that wait for an earlier one with their key.")
		w.gauge("group_in_flight", float64(g.InFlight), "Messages delivered and not yet confirmed.")
		w.gauge("group_dead", float64(g.Dead), "Dead messages.")
		w.gauge("group_oldest_age_seconds", g.OldestAge.Seconds(), "The longest that a message of the backlog has been due.")
		w.flag("group_paused", g.Paused, "Whether the group is paused.")
		w.counter("group_deliveries", uint64(g.Activity.Deliveries), "Messages delivered to the group.")
		w.counter("group_redeliveries", uint64(g.Activity.Redeliveries), "Deliveries to the group after a message's first.")
		w.counter("group_confirms", uint64(g.Activity.Confirms), "Messages that the group has confirmed.")
		w.counter("group_deaths", uint64(g.Activity.Deaths), "Messages that the group has given up on.")
	}
}
