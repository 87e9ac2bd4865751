// Package procs runs clusters of real holdfast processes on loopback, for the tests
// and the benchmark.
package procs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/itests/internal/ports"
)

// Holdfast is the package of the holdfast command.
const Holdfast = "github.com/holdfast/holdfast/cmd/holdfast"

// Config describes a cluster.
type Config struct {
	Binary string
	// Dir holds the nodes' folders and logs.
	Dir string
	// Flags are added to every node's command.
	Flags []string
	// Splittable passes the routes between nodes through proxies, for Cluster.Links.
	Splittable bool
}

// Cluster is a set of nodes. One goroutine at a time may use it.
type Cluster struct {
	Nodes []*Node
	Links Links

	config Config
	ports  *ports.Block
}

// Node is one holdfast node process.
type Node struct {
	Process
	Name cluster.NodeID
	Dir  string
	// Listen is its address for clients, HTTP that of its health checks, and Peer
	// that at which the other members reach it.
	Listen, HTTP, Peer string

	peerListen string
}

// New lays out a cluster of the given size, and starts none of its nodes.
func New(config Config, size int) (*Cluster, error) {
	block, err := ports.Claim()
	if err != nil {
		return nil, err
	}
	c := &Cluster{config: config, ports: block}
	for range size {
		if _, err := c.layOut(); err != nil {
			return nil, errors.Join(err, c.Close())
		}
	}
	for _, n := range c.Nodes {
		c.command(n)
	}
	return c, nil
}

// Add lays out one more node, whose command lists all so far, and does not start it.
func (c *Cluster) Add() (*Node, error) {
	n, err := c.layOut()
	if err == nil {
		c.command(n)
	}
	return n, err
}

func (c *Cluster) layOut() (*Node, error) {
	name := fmt.Sprintf("n%d", len(c.Nodes)+1)
	n := &Node{Name: cluster.NodeID(name), Dir: filepath.Join(c.config.Dir, name)}
	n.Binary, n.Log = c.config.Binary, n.Dir+".log"
	if err := c.ports.Addresses(&n.Listen, &n.HTTP, &n.Peer, &n.peerListen); err != nil {
		return nil, err
	}
	if c.config.Splittable {
		if err := c.Links.serve(n.Name, n.Peer, n.peerListen); err != nil {
			return nil, err
		}
	}
	c.Nodes = append(c.Nodes, n)
	return n, nil
}

func (c *Cluster) command(n *Node) {
	var members []string
	for _, member := range c.Nodes {
		members = append(members, string(member.Name)+"="+member.Peer)
	}
	n.Args = append([]string{"node", "--name", string(n.Name), "--dir", n.Dir, "--listen", n.Listen, "--http", n.HTTP,
		"--members", strings.Join(members, ",")}, c.config.Flags...)
	if c.config.Splittable {
		n.Args = append(n.Args, "--peer-listen", n.peerListen)
	}
}

// Node returns the node of that name, or nil.
func (c *Cluster) Node(name cluster.NodeID) *Node {
	for _, n := range c.Nodes {
		if n.Name == name {
			return n
		}
	}
	return nil
}

// URLs lists every node's URL, as nats.Connect takes them.
func (c *Cluster) URLs() string {
	var urls []string
	for _, n := range c.Nodes {
		urls = append(urls, n.URL())
	}
	return strings.Join(urls, ",")
}

// Close kills the nodes and frees their ports.
func (c *Cluster) Close() error {
	for _, n := range c.Nodes {
		n.Kill()
	}
	c.Links.close()
	return c.ports.Close()
}

// URL is where clients connect.
func (n *Node) URL() string { return "nats://" + n.Listen }

// Ready asks /readyz, and returns the reason if the node is not available.
func (n *Node) Ready() error {
	client := http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + n.HTTP + "/readyz")
	if err != nil {
		return err
	}
	why, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", n.Name, response.Status, why)
	}
	return errors.Join(err, response.Body.Close())
}

// Wipe kills the node and deletes its folder.
func (n *Node) Wipe() error {
	n.Kill()
	return os.RemoveAll(n.Dir)
}

// DiskUse returns the size of all the files in the node's folder.
func (n *Node) DiskUse() (total int64, err error) {
	err = filepath.Walk(n.Dir, func(_ string, info fs.FileInfo, err error) error {
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil // reclaimed since it was listed
		case err == nil && !info.IsDir():
			total += info.Size()
		}
		return err
	})
	return total, err
}
