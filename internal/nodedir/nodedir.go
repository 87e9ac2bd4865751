// Package nodedir says where a node's folder keeps its replicas.
package nodedir

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
)

// PartitionsName is the folder that holds the stores, each under its partition's number.
const PartitionsName = "partitions"

// Partitions returns the path of the folder of stores in the node's folder dir.
func Partitions(dir string) string { return filepath.Join(dir, PartitionsName) }

// ParseStoreName returns the partition whose store has the given name, if any has.
func ParseStoreName(name string) (cluster.PartitionID, bool) {
	n, err := strconv.ParseUint(name, 10, 32)
	return cluster.PartitionID(n), err == nil && name == strconv.FormatUint(n, 10)
}

// Store returns the path of a partition's store in the node's folder dir.
func Store(dir string, id cluster.PartitionID) string {
	return filepath.Join(Partitions(dir), strconv.FormatUint(uint64(id), 10))
}

// Stores lists the partitions that have a store in the node's folder dir, in order,
// and the paths of whatever else is among them.
func Stores(disk vfs.FS, dir string) (ids []cluster.PartitionID, others []string, err error) {
	names, err := disk.List(Partitions(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil, nil
	}
	for _, name := range names {
		if id, ok := ParseStoreName(name); ok {
			ids = append(ids, id)
		} else {
			others = append(others, filepath.Join(Partitions(dir), name))
		}
	}
	slices.Sort(ids)
	return ids, others, err
}
