// Package delivery takes JetStream's pulls and acks, and sends its consumers their messages.
//
// Each node has a Service, and each of its primaries a Host. A Host has a consumer for every group
// that is pulled from or pushes, and for every reader. A consumer has a recipient for each subject
// that waits for its messages: the inbox of some pulls, or its deliver subject. A recipient takes
// one turn at a time from the consumer's source, which is a fetch from a group or a read by a
// reader. So its messages and statuses stay in order.
//
// Every node hears every pull, and remembers in its roster who waits. A new primary tells those
// clients at once, so that they do not wait for missed heartbeats to find that the last one died.
package delivery
