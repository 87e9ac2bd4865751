package jsapi_test

import (
	"fmt"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/brokertest"
	"github.com/holdfast/holdfast/internal/natstest"
)

// BenchmarkKeyValueGet has many callers read one bucket, on one node and on one JetStream server.
func BenchmarkKeyValueGet(b *testing.B) {
	const keys, callersPerCore = 100, 32
	for name, url := range map[string]string{
		"holdfast":  brokertest.Start(b).URL(),
		"jetstream": natstest.Start(b, fmt.Sprintf("jetstream { store_dir: %q }", b.TempDir())).ClientURL(),
	} {
		js, err := jetstream.New(connect(b, url))
		require.NoError(b, err)
		kv, err := js.CreateKeyValue(b.Context(), jetstream.KeyValueConfig{Bucket: "b"})
		require.NoError(b, err)
		for i := range keys {
			_, err := kv.Put(b.Context(), fmt.Sprint(i), make([]byte, 128))
			require.NoError(b, err)
		}
		b.Run(name, func(b *testing.B) {
			b.SetParallelism(callersPerCore)
			b.RunParallel(func(pb *testing.PB) {
				for i := 0; pb.Next(); i++ {
					if _, err := kv.Get(b.Context(), fmt.Sprint(i%keys)); err != nil {
						b.Error(err)
					}
				}
			})
		})
	}
}
