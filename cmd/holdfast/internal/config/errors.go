package config

import "github.com/holdfast/holdfast/internal/setting"

// flagOf names the flag that gives each field of broker.Config.
var flagOf = map[setting.Field]string{
	setting.Name:         "--name",
	setting.Members:      "--members",
	setting.Dir:          "--dir",
	setting.Partitions:   "--partitions",
	setting.Replicas:     "--replicas",
	setting.Zone:         "--zone",
	setting.Prefix:       "--prefix",
	setting.Reserve:      "--reserve",
	setting.Listen:       "--listen",
	setting.PeerListen:   "--peer-listen",
	setting.PeerSecret:   "--peer-secret-file",
	setting.NATSConfig:   "--nats-config",
	setting.NATS:         "--nats",
	setting.JetStream:    "--jetstream",
	setting.LeafURL:      "--leaf-url",
	setting.HTTP:         "--http",
	setting.HTTPPassword: "--http-password-file",
	setting.Profiling:    "--pprof",
	setting.Insecure:     "--insecure",
}

// NameFlags words an error from checking or starting a node with flags, in place of the
// fields of broker.Config.
func NameFlags(err error) error { return setting.ForCommand(err, flagOf) }
