package connect

import "testing"

func TestASecretMayBeForMySQL(t *testing.T) {
	const want = "mysql://user:p%40ss@db:3306/shop?tls=true"
	for _, secret := range []string{
		"mysql://user:p%40ss@db:3306/shop",
		`{"engine": "mariadb", "username": "user", "password": "p@ss", "host": "db", "dbname": "shop"}`,
		`{"engine": "aurora-mysql", "username": "user", "password": "p@ss", "host": "db", "port": 3306, "dbname": "shop"}`,
	} {
		if got, err := urlFromSecret("SOURCE", secret, "tls=true"); got != want {
			t.Errorf("%s gave %s (%v)", secret, got, err)
		}
	}
}
