// Package rpcpb holds the wire form of the messages of package rpc.
package rpcpb

//go:generate go run -C ../../../../tools ./protogen storagemgr/internal/rpc/rpcpb/rpc.proto
