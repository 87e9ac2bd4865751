package filestore

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"syscall"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/sealed"
)

const identityName = "identity"

// Identity says whose copy a folder is, and how far it can be trusted. It lies
// outside the log, so a snapshot never carries it.
type Identity struct {
	Cluster   cluster.ID
	Partition cluster.PartitionID
	// Store changes whenever the copy may have forgotten something.
	Store cluster.StoreID
	// Healed is a lease in which the copy healed under this Store, or zero.
	Healed cluster.LeaseID
	// Torn is set from when bad bytes were cut off the log's end until the copy
	// has caught up. They were most likely never synced, but may have been.
	Torn bool
}

// ReadIdentity reads the identity in a store's folder without opening the store.
func ReadIdentity(disk vfs.FS, dir string) (Identity, error) {
	path := filepath.Join(dir, identityName)
	f, size, err := openSized(disk, path)
	if err != nil {
		return Identity{}, err
	}
	defer closeQuietly(f)
	words, err := readBlock(f, 0, size, identityBlock, 5)
	if err != nil {
		return Identity{}, fmt.Errorf("%s: %w", path, err)
	}
	return Identity{
		Cluster:   cluster.ID(words[0]),
		Partition: cluster.PartitionID(words[1]),
		Store:     cluster.StoreID(words[2]),
		Healed:    cluster.LeaseID(words[3]),
		Torn:      words[4] != 0,
	}, nil
}

// unreadable reports whether an error of ReadIdentity means a missing or damaged file.
func unreadable(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, sealed.ErrDamaged)
}

func (id Identity) write(disk vfs.FS, dir string) error {
	var torn uint64
	if id.Torn {
		torn = 1
	}
	block := encodeBlock(identityBlock, uint64(id.Cluster), uint64(id.Partition), uint64(id.Store), uint64(id.Healed), torn)
	path := filepath.Join(dir, identityName)
	err := vfs.WriteFile(disk, path, block)
	if !errors.Is(err, syscall.ENOSPC) {
		return err
	}
	// A full disk must not keep the store shut, and one sector is written atomically.
	f, openErr := disk.Open(path)
	if openErr != nil {
		return err
	}
	defer closeQuietly(f)
	if _, err := f.WriteAt(block, 0); err != nil {
		return err
	}
	return inOrder(f.Sync, func() error { return disk.SyncDir(dir) })
}
