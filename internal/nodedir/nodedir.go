// Package nodedir says where a node's folder keeps its replicas, for those who look
// at the folder without opening them.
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

// Store returns the path of a partition's store in the node's folder dir.
func Store(dir string, id cluster.PartitionID) string {
	return filepath.Join(dir, PartitionsName, strconv.FormatUint(uint64(id), 10))
}

// Stores lists the partitions that have a store in the node's folder dir, in order,
// and the paths of whatever else is among them.
func Stores(disk vfs.FS, dir string) (ids []cluster.PartitionID, others []string, err error) {
	names, err := disk.List(filepath.Join(dir, PartitionsName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil, nil
	}
	for _, name := range names {
		path := filepath.Join(dir, PartitionsName, name)
		if n, err := strconv.ParseUint(name, 10, 32); err == nil && path == Store(dir, cluster.PartitionID(n)) {
			ids = append(ids, cluster.PartitionID(n))
		} else {
			others = append(others, path)
		}
	}
	slices.Sort(ids)
	return ids, others, err
}
