// Package engine runs a node's queues. It knows no protocol: a front end turns requests
// into its calls, and its results into replies.
//
// The calls of an [Engine] work on any node. They change the catalog, and reach a
// partition's primary for whatever needs a queue's state. Puts, fetches and confirms go
// straight to a [Primary], which each [FrontEnd] is given when a replica here becomes one.
//
// # Goroutines
//
// Every replica has a machine, which applies its partition's log to a queue.State. One
// lock guards that state, and nobody who holds it parses a request or waits for the disk
// or the network. A Primary adds these, however many queues and messages there are:
//
//	reconciler  copies the catalog's changes into the log, and tells the front ends
//	barrier     has a majority confirm the primary, for the answers that wait for that
//	stepper     acts on deadlines, and on messages that arrive for waiting fetches
//	deliverer   reads and sends deliveries, on one goroutine for each group that has some
//	scheduler   puts the firings and markers that are due
//	getter      answers gets by seq and by subject, on a few goroutines
//	remover     removes the groups that have gone unused for their limit
//	indexer     reads the subjects of messages from feature level 1, once
//	upkeep      compacts the log, and ends idle backups
//
// Puts, fetches and confirms are handled on the goroutine of the front end that calls.
package engine
