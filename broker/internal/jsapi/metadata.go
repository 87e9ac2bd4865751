package jsapi

import (
	"maps"
	"strconv"

	"github.com/nats-io/nats-server/v2/server"
)

// withRequiredLevel returns metadata as it is stored: with the API level that its configuration
// needs, and without what each reply adds.
func withRequiredLevel(given map[string]string, level int) map[string]string {
	stored := map[string]string{}
	maps.Copy(stored, given)
	delete(stored, server.JSServerVersionMetadataKey)
	delete(stored, server.JSServerLevelMetadataKey)
	stored[server.JSRequiredLevelMetadataKey] = strconv.Itoa(level)
	return stored
}

// withServerMetadata returns metadata as a reply has it. The version is that of the nats-server
// whose behaviour is followed, since tools choose features by it.
func withServerMetadata(stored map[string]string) map[string]string {
	shown := map[string]string{}
	maps.Copy(shown, stored)
	shown[server.JSServerVersionMetadataKey] = server.VERSION
	shown[server.JSServerLevelMetadataKey] = strconv.Itoa(apiLevel)
	return shown
}
