// Command sqlserver shows rowferry following a table through a new column, on the SQL Server stand-in.
package main

import (
	"context"
	"database/sql"
	"fmt"

	_ "github.com/microsoft/go-mssqldb"

	"github.com/rowferry/rowferry/tests/internal/rig"
	"github.com/rowferry/rowferry/tests/internal/sqlserver"
)

func main() { rig.MainWithoutServer(demo) }

func demo(ctx context.Context, r *rig.Rig) error {
	fmt.Println("This demo uses the project's stand-in for SQL Server, not a real server.")
	server, err := sqlserver.Start(sqlserver.Options{Database: "erp"})
	if err != nil {
		return err
	}
	defer server.Close()
	db, err := sql.Open("sqlserver", server.URL())
	if err != nil {
		return err
	}
	defer db.Close()
	variables := []string{"ROWFERRY_SOURCE=" + server.URL(), "ROWFERRY_TABLES=Faturamento.NotasFiscais"}
	execute := func(statement string) error {
		_, err := db.ExecContext(ctx, statement)
		return err
	}
	for _, step := range []string{
		"CREATE SCHEMA Faturamento",
		"CREATE TABLE Faturamento.NotasFiscais (Numero int PRIMARY KEY, Cidade varchar(40), Total decimal(10,2))",
		"INSERT INTO Faturamento.NotasFiscais VALUES (1, 'Recife', 12.50)",
		"rowferry setup",
		"rowferry poll",
		"INSERT INTO Faturamento.NotasFiscais VALUES (2, 'São Paulo', 80)",
		"ALTER TABLE Faturamento.NotasFiscais ADD Paga bit",
		"rowferry poll",
		"rowferry rollover Faturamento.NotasFiscais",
		"UPDATE Faturamento.NotasFiscais SET Paga = 1 WHERE Numero = 2",
		"DELETE FROM Faturamento.NotasFiscais WHERE Numero = 1",
		"rowferry poll",
		"rowferry rollover Faturamento.NotasFiscais",
		"rowferry tail",
		"rowferry teardown",
	} {
		server.Capture()
		if err := r.Show(ctx, step, variables, execute); err != nil {
			return err
		}
	}
	return nil
}
