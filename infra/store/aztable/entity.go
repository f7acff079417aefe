package aztable

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"regexp"
)

// partBytes fits a property's 64 KiB, even in base64.
const partBytes = 48000

var unfitForAKey = regexp.MustCompile(`[^A-Za-z0-9._-]`)

// address gives a partition key that a person can recognise, and a row key that tells all keys apart.
func address(key string) (partition, row string) {
	return fmt.Sprintf("%.64s_", unfitForAKey.ReplaceAllString(key, "_")), fmt.Sprintf("%x", sha256.Sum256([]byte(key)))
}

func partName(index int) string { return fmt.Sprintf("Value%02d", index) }

// encode spreads a value over the properties Value00, Value01 and so on. They are
// binary, because Azurite garbles a character that straddles two reads of a request.
func encode(key string, value []byte) map[string]string {
	entity := map[string]string{}
	entity["PartitionKey"], entity["RowKey"] = address(key)
	for index := 0; index == 0 || len(value) > 0; index++ {
		end, name := min(len(value), partBytes), partName(index)
		entity[name], entity[name+"@odata.type"] = base64.StdEncoding.EncodeToString(value[:end]), "Edm.Binary"
		value = value[end:]
	}
	return entity
}

func decode(entity []byte) (value []byte, ours bool) {
	var properties map[string]json.RawMessage
	if json.Unmarshal(entity, &properties) != nil {
		return nil, false
	}
	for index := 0; ; index++ {
		text, found := properties[partName(index)]
		if !found {
			return value, index > 0
		}
		var part []byte
		if json.Unmarshal(text, &part) != nil {
			return nil, false
		}
		value = append(value, part...)
	}
}
