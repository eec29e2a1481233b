<?php
// PDO prepares each statement under a name, and later drops it with SQL's DEALLOCATE.

$db = new PDO('pgsql:');
$db->beginTransaction();
$db->prepare('CREATE TABLE orders (id int)')->execute();
$db->prepare('INSERT INTO orders VALUES (?), (?)')->execute([1, 2]);
$db->prepare('DELETE FROM orders WHERE id = ?')->execute([1]);
$db->commit();

try {
    $db->prepare('DELETE FROM users WHERE id = ?')->execute([1]);
} catch (PDOException $error) {
    echo $error->getMessage(), "\n";
}
echo 'users: ', $db->query('SELECT count(*) FROM users')->fetchColumn(), "\n";
