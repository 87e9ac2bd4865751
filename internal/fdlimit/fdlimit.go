// Package fdlimit divides the process's limit on open files among its users, so that none of them
// can take the descriptors that another needs.
package fdlimit

import (
	"math"
	"syscall"
)

const (
	// assumedLimit is used if the limit cannot be read. It is the usual default on Linux.
	assumedLimit = 1024
	// maxRemainder has room for the routes of a large cluster.
	maxRemainder = 512
	maxHTTP      = 256

	// minStorage lets a few files be written while another is read.
	minStorage = 8
	minHTTP    = 2
	minClients = 2
)

// Shares says how many descriptors each user may hold at once, in the whole process.
type Shares struct {
	Storage int // the files of the partitions and the ledger
	Clients int // connections to the embedded NATS server
	HTTP    int // connections to the status page
	// Remainder is left for routes, listeners, lock files and the Go runtime, and for connections
	// that are accepted only to be refused.
	Remainder int
}

// Process returns the shares of this process's limit.
func Process() Shares {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return Split(assumedLimit)
	}
	return Split(int(min(limit.Cur, math.MaxInt32)))
}

// Split divides limit. From a limit of 32 on, the shares add up to it. Below that each still gets
// the least that it can work with.
func Split(limit int) Shares {
	remainder := min(limit/2, 24+limit/8, maxRemainder)
	rest := limit - remainder
	shares := Shares{
		Storage:   max(rest/4, min(rest/2, 64), minStorage),
		HTTP:      max(min(rest/8, maxHTTP), minHTTP),
		Remainder: remainder,
	}
	shares.Clients = max(rest-shares.Storage-shares.HTTP, minClients)
	return shares
}
