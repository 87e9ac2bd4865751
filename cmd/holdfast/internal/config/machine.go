package config

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/cmd/holdfast/internal/bytesize"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/certs"
	"github.com/holdfast/holdfast/internal/natsserver"
)

// Findings is what a look at this machine shows. A node would not start or not work with a mistake,
// and may with a warning.
type Findings struct{ Mistakes, Warnings []error }

// Examine looks at what broker.Config.Check leaves to the start: the folder, the addresses and the
// certificates' near future. It writes nothing and binds nothing.
func (n *Node) Examine(ctx context.Context) (f Findings) {
	f.examineFolder(n.config.Dir, n.reserve)
	server := natsserver.Config{File: n.config.NATSConfig}
	if own := slices.IndexFunc(n.config.Members, func(m broker.Member) bool { return m.Name == n.config.Name }); own >= 0 {
		server.PeerAddress = n.config.Members[own].Address
	}
	f.examineAddress(ctx, "--http", n.config.HTTP)
	if n.config.NATS == "" {
		f.examineAddress(ctx, "--listen", n.config.Listen)
		if server.PeerAddress != "" {
			f.examineAddress(ctx, "the peer address", cmp.Or(n.config.PeerListen, server.PeerAddress))
		}
	}

	now := time.Now()
	certificates, _ := natsserver.Certificates(server) // Check has read them
	if own, err := certs.ReadChain(n.auth.Cert); err == nil && n.config.NATS != "" {
		certificates = append(certificates, own.Describe(certs.NATS, n.auth.Cert)...)
	}
	if authority, err := certs.Authority(certs.NATSAuthority, n.auth.CA, nil, now); err == nil && n.config.NATS != "" {
		certificates = append(certificates, authority)
	}
	f.Mistakes = append(f.Mistakes, certificates.Invalid(now)...)
	f.Warnings = slices.Concat(f.Warnings, certificates.Mismatched(), certificates.Expiring(now))
	return f
}

func (f *Findings) examineFolder(dir string, reserve bytesize.Size) {
	existing := dir
	info, err := os.Stat(existing)
	for errors.Is(err, fs.ErrNotExist) && existing != filepath.Dir(existing) {
		existing = filepath.Dir(existing)
		info, err = os.Stat(existing)
	}
	switch {
	case err != nil:
		f.Mistakes = append(f.Mistakes, fmt.Errorf("cannot use --dir: %w", err))
	case !info.IsDir():
		f.Mistakes = append(f.Mistakes, fmt.Errorf("cannot use --dir %s: %s is not a folder", dir, existing))
	case unix.Access(existing, unix.W_OK|unix.X_OK) == nil:
		// A folder that exists may hold its reserve already.
		if free, err := vfs.OS().Free(existing); err == nil && existing != dir && free < int64(reserve) {
			f.Mistakes = append(f.Mistakes, fmt.Errorf("cannot use --dir %s: its disk has %d bytes free, which is less than --reserve", dir, free))
		}
	case existing == dir:
		f.Mistakes = append(f.Mistakes, fmt.Errorf("cannot use --dir %s: this user cannot write there", dir))
	default:
		f.Warnings = append(f.Warnings, fmt.Errorf("this user cannot create --dir %s, so something else must, as systemd's StateDirectory does", dir))
	}
}

const lookupTimeout = 5 * time.Second

func (f *Findings) examineAddress(ctx context.Context, what, address string) {
	host, _, err := net.SplitHostPort(address)
	if err != nil || host == "" || host == "localhost" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	found, err := net.DefaultResolver.LookupIPAddr(ctx, host)
	switch {
	case err != nil:
		f.Mistakes = append(f.Mistakes, fmt.Errorf("cannot listen on %s %s: %w", what, address, err))
	case !slices.ContainsFunc(found, isOwn):
		f.Mistakes = append(f.Mistakes, fmt.Errorf("cannot listen on %s %s: it is not an address of this machine", what, address))
	}
}

// isOwn says yes if it cannot tell.
func isOwn(address net.IPAddr) bool {
	own, err := net.InterfaceAddrs()
	return err != nil || address.IP.IsUnspecified() || slices.ContainsFunc(own, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && (network.IP.Equal(address.IP) || network.IP.IsLoopback() && network.Contains(address.IP))
	})
}
