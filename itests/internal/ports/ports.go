// Package ports finds loopback addresses that a test can close and open again
// without another test, in this process or another, taking them in between.
package ports

import (
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
)

// The range lies below the ports that the system gives to outgoing connections.
const (
	first     = 10000
	blockSize = 64
	blocks    = 300
)

// Block is a run of ports. Listening on the first is what claims the rest.
type Block struct {
	io.Closer
	next, end int
}

// Claim takes a block until it is closed.
func Claim() (*Block, error) {
	for _, n := range rand.Perm(blocks) {
		base := first + n*blockSize
		if claim, err := net.Listen("tcp", address(base)); err == nil {
			return &Block{Closer: claim, next: base + 1, end: base + blockSize}, nil
		}
	}
	return nil, errors.New("no block of loopback ports is free")
}

// Address returns the block's next host and port that nothing listens on.
func (b *Block) Address() (string, error) {
	for b.next < b.end {
		candidate := address(b.next)
		b.next++
		if probe, err := net.Listen("tcp", candidate); err == nil {
			return candidate, probe.Close()
		}
	}
	return "", errors.New("the block of loopback ports is used up")
}

// Addresses fills each of the strings with an Address.
func (b *Block) Addresses(addresses ...*string) (err error) {
	for _, a := range addresses {
		*a, err = b.Address()
		if err != nil {
			return err
		}
	}
	return nil
}

func address(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }
