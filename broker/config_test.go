package broker

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Check opens nothing, so none of these addresses is bound or dialled.
func TestBadSettingsAreRefusedByName(t *testing.T) {
	existing := func(c *Config, url string) { c.NATS, c.Members = url, []Member{{Name: "n1"}} }
	for refusal, spoil := range map[string]func(*Config){
		"Config.Name is missing":                        func(c *Config) { c.Name = "" },
		`Config.Name "n9" is not one of Config.Members`: func(c *Config) { c.Name = "n9" },
		"Config.Members is missing":                     func(c *Config) { c.Members = nil },
		"n1 is listed twice":                            func(c *Config) { c.Members[1].Name = "n1" },
		"n1 and n2 both have the address":               func(c *Config) { c.Members[1].Address = c.Members[0].Address },
		"n2 has no address":                             func(c *Config) { c.Members[1].Address = "" },
		"is not a host and port such as":                func(c *Config) { c.Members[1].Address = "127.0.0.1" },
		"cannot dial n2":                                func(c *Config) { c.Members[1].Address = "0.0.0.0:6222" },
		"Config.Dir is missing":                         func(c *Config) { c.Dir = "" },
		"Config.Partitions is -1":                       func(c *Config) { c.Partitions = -1 },
		"Config.Replicas is 3, and must be 1 to 2":      func(c *Config) { c.Replicas = 3 },
		"Config.Reserve is 128 bytes":                   func(c *Config) { c.Reserve = 128 },
		"Config.Prefix: ":                               func(c *Config) { c.Prefix = "a.*" },
		"Config.Listen: ":                               func(c *Config) { c.Listen = "4222" },
		"Config.HTTP: ":                                 func(c *Config) { c.HTTP = "127.0.0.1:99999" },
		"Config.HTTP :8222 is open to the network":      func(c *Config) { c.HTTP = ":8222" },
		"clients need no credentials":                   func(c *Config) { c.Listen = "0.0.0.0:4222" },
		"peers need no credentials":                     func(c *Config) { c.PeerListen = "0.0.0.0:6221" },
		"Config.Profiling needs Config.HTTP":            func(c *Config) { c.Profiling = true },
		"the members are names alone":                   func(c *Config) { c.NATS = "127.0.0.1:4222" },
		"leave them out with Config.NATS":               func(c *Config) { existing(c, "127.0.0.1:4222"); c.PeerSecret = "hunter2" },
		"Config.StorageTuning.Retain is -1,":            func(c *Config) { c.StorageTuning.Retain = -1 },
		"Config.StorageTuning.Watchdog is 20ns":         func(c *Config) { c.StorageTuning.Watchdog = 20 },
		"Config.LedgerTuning.Steady is -1s":             func(c *Config) { c.LedgerTuning.Steady = -time.Second },
		"Heartbeat of 1s and a Silence of 800ms":        func(c *Config) { c.LedgerTuning.Heartbeat = time.Second },
		"entry 2 is not a URL":                          func(c *Config) { existing(c, "127.0.0.1:4222, nats://u:hunter2%zz@127.0.0.1") },
	} {
		config := Config{Name: "n1", Dir: "data", Members: []Member{{"n1", "127.0.0.1:6221"}, {"n2", "127.0.0.1:6222"}}}
		require.NoError(t, config.Check())
		spoil(&config)
		err := config.Check()
		require.ErrorContains(t, err, refusal)
		require.NotContains(t, err.Error(), "hunter2")
		require.NotContains(t, err.Error(), "--")
	}
}

func TestOpenAddressesAreTakenWithCredentialsOrInsecure(t *testing.T) {
	config := Config{Name: "n1", Dir: "data", Members: []Member{{Name: "n1"}}, HTTP: ":8222", HTTPPassword: "p"}
	require.NoError(t, config.Check())
	config.HTTPPassword, config.Listen, config.Insecure = "", ":4222", true
	require.NoError(t, config.Check())
}
