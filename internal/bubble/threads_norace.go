//go:build !race

package bubble

func limitThreads() (release func()) { return func() {} }
