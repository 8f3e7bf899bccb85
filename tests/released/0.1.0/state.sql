BEGIN TRANSACTION;
CREATE TABLE accounts (
            name TEXT PRIMARY KEY,
            role TEXT NOT NULL,
            created_at DOUBLE PRECISION NOT NULL
        );
INSERT INTO "accounts" VALUES('ada','admin',1.79887678210725569728e+09);
INSERT INTO "accounts" VALUES('bo','viewer',1.79887678482405591016e+09);
CREATE TABLE agenda (
            kind TEXT NOT NULL,
            subject TEXT NOT NULL,
            priority INTEGER NOT NULL,
            wake_at DOUBLE PRECISION NOT NULL,
            holder TEXT,
            PRIMARY KEY (kind, subject)
        );
INSERT INTO "agenda" VALUES('job','2',0,1.79887709115963912009e+09,NULL);
INSERT INTO "agenda" VALUES('run','2/0',0,1.79887685206313729284e+09,NULL);
INSERT INTO "agenda" VALUES('survey','',10000,1.79887679419189906119e+09,NULL);
INSERT INTO "agenda" VALUES('service','web',5000,1.79887679432757353783e+09,NULL);
INSERT INTO "agenda" VALUES('run','3/1',0,1.79887685271416163448e+09,NULL);
INSERT INTO "agenda" VALUES('job','4',0,1.79887679452521252634e+09,NULL);
CREATE TABLE audit (
            at DOUBLE PRECISION NOT NULL,
            account TEXT NOT NULL,
            address TEXT NOT NULL,
            operation TEXT NOT NULL,
            subject TEXT NOT NULL,
            outcome TEXT NOT NULL
        );
INSERT INTO "audit" VALUES(1.79887678481524729721e+09,'ada','127.0.0.1','accounts/set_user','bo','DONE');
CREATE TABLE buckets (
            url TEXT PRIMARY KEY,
            name TEXT NOT NULL,
            owner TEXT NOT NULL,
            workspace TEXT NOT NULL,
            body TEXT NOT NULL
        );
INSERT INTO "buckets" VALUES('folder://corpus','corpus','tester','default','{"url":"folder://corpus","name":"corpus","store":"folder","account":"","owner":"tester","workspace":"default","launched_at":1798876787.9242988,"status":"READY","token":"caec7e87b63daa7f8a494802e6510b8a","holders":["cluster box"],"source":["<FOLDER>/work/data"],"used_at":1798876787.9243164}');
CREATE TABLE clusters (
            name TEXT PRIMARY KEY,
            owner TEXT NOT NULL,
            workspace TEXT NOT NULL,
            manager TEXT NOT NULL,
            launched_at DOUBLE PRECISION NOT NULL,
            interrupted INTEGER NOT NULL DEFAULT 0,
            body TEXT NOT NULL
        );
INSERT INTO "clusters" VALUES('box','tester','default','',1.79887678790939354893e+09,0,'{"name":"box","owner":"tester","workspace":"default","launched_at":1798876787.9093935,"status":"UP","command":"skyhop launch -y -c box --infra sandbox box.yaml --budget 100","order":{"id":"box-b13270a578","installation":"de3444734a","cluster_name":"box","account":"sandbox","num_nodes":1,"placement":{"cloud":"sandbox","region":"north","zone":"north-b","instance_type":"l4-1","accelerators":{"L4":1.0},"vcpus":8.0,"memory_gb":32.0,"use_spot":false,"compute_per_hour":0.8,"disk_per_hour":0.017534,"address_per_hour":0.002,"egress_per_hour":0.0,"total_per_hour":0.819534,"alternative":0},"resources":{"cloud":"sandbox","accelerator":{"name":"L4","count":1.0,"memory_gb":null,"or_more":false,"maker":null},"ports":["8080"],"autostop":{"idle_seconds":5400.0,"down":true,"wait_for":"jobs_and_ssh"}},"volumes":{},"settings":{},"overrides":{},"hosts_each":1},"nodes":[{"rank":0,"state":"RUNNING","address":"127.0.0.1","private_address":null,"handle":{}}],"has_been_up":true,"autostop":{"idle_seconds":5400.0,"down":true,"wait_for":"jobs_and_ssh"},"purse":{"id":"cluster box 1798876787.9093935","dollars":100.0},"limit_at":1799316046.9963446,"ports":["8080"]}');
INSERT INTO "clusters" VALUES('job-crew-2-0-78c2','tester','default','managed job 2/0',1.79887679116248559957e+09,0,'{"name":"job-crew-2-0-78c2","owner":"tester","workspace":"default","launched_at":1798876791.1624856,"status":"UP","order":{"id":"job-crew-2-0-78c2-fd36d8a360","installation":"de3444734a","cluster_name":"job-crew-2-0-78c2","account":"sandbox","num_nodes":1,"placement":{"cloud":"sandbox","region":"north","zone":"north-b","instance_type":"small","accelerators":null,"vcpus":2.0,"memory_gb":8.0,"use_spot":false,"compute_per_hour":0.1,"disk_per_hour":0.017534,"address_per_hour":0.002,"egress_per_hour":0.0,"total_per_hour":0.119534,"alternative":0},"resources":{"cloud":"sandbox"},"volumes":{},"settings":{},"overrides":{},"hosts_each":1},"nodes":[{"rank":0,"state":"RUNNING","address":"127.0.0.1","private_address":null,"handle":{}}],"has_been_up":true,"autostop":{"idle_seconds":600.0,"down":false,"wait_for":"jobs"},"manager":"managed job 2/0","config":"ff588458b090a7d99f91","purse":{"id":"managed job 2","dollars":null}}');
INSERT INTO "clusters" VALUES('job-web-3-1-ef3f','tester','default','managed job 3/1',1.79887679221288490291e+09,0,'{"name":"job-web-3-1-ef3f","owner":"tester","workspace":"default","launched_at":1798876792.212885,"status":"UP","order":{"id":"job-web-3-1-ef3f-550965f7bc","installation":"de3444734a","cluster_name":"job-web-3-1-ef3f","account":"sandbox","num_nodes":1,"placement":{"cloud":"sandbox","region":"north","zone":"north-b","instance_type":"small","accelerators":null,"vcpus":2.0,"memory_gb":8.0,"use_spot":false,"compute_per_hour":0.1,"disk_per_hour":0.017534,"address_per_hour":0.002,"egress_per_hour":0.0,"total_per_hour":0.119534,"alternative":0},"resources":{"cloud":"sandbox"},"volumes":{},"settings":{},"overrides":{},"hosts_each":1},"nodes":[{"rank":0,"state":"RUNNING","address":"127.0.0.1","private_address":null,"handle":{}}],"has_been_up":true,"autostop":{"idle_seconds":600.0,"down":false,"wait_for":"jobs"},"manager":"managed job 3/1","config":"ff588458b090a7d99f91","purse":{"id":"service web 1798876791.74415","dollars":null}}');
CREATE TABLE daily_sums (
            day_at DOUBLE PRECISION NOT NULL,
            owner TEXT NOT NULL,
            workspace TEXT NOT NULL,
            cloud TEXT NOT NULL,
            accelerator TEXT NOT NULL,
            dollars DOUBLE PRECISION NOT NULL,
            PRIMARY KEY (day_at, owner, workspace, cloud, accelerator)
        );
INSERT INTO "daily_sums" VALUES(1798848000.0,'tester','default','sandbox','CPU only',7.19662700264983758039e-05);
CREATE TABLE estimates (
            task TEXT NOT NULL,
            machine TEXT NOT NULL,
            seconds DOUBLE PRECISION NOT NULL,
            PRIMARY KEY (task, machine)
        );
CREATE TABLE events (
            cluster TEXT NOT NULL,
            at DOUBLE PRECISION NOT NULL,
            text TEXT NOT NULL
        );
INSERT INTO "events" VALUES('gone',1.79887678579767179487e+09,'Asking sandbox/north/north-a for 1 x small, at $0.12/h.');
INSERT INTO "events" VALUES('gone',1.7988767858073606491e+09,'sandbox/north/north-a refused small: north-a has an outage.');
INSERT INTO "events" VALUES('gone',1.79887678583248186107e+09,'Asking sandbox/north/north-b for 1 x small, at $0.12/h.');
INSERT INTO "events" VALUES('gone',1.7988767864564437866e+09,'gone is up: 1 node in sandbox/north/north-b.');
INSERT INTO "events" VALUES('gone',1798876787.58715,'Terminated gone.');
INSERT INTO "events" VALUES('box',1.79887678794463920593e+09,'Asking sandbox/north/north-b for 1 x l4-1 (L4:1), at $0.82/h.');
INSERT INTO "events" VALUES('box',1.79887678835810780521e+09,'box is up: 1 node in sandbox/north/north-b.');
INSERT INTO "events" VALUES('managed job 1',1.79887678978802871706e+09,'STARTING.');
INSERT INTO "events" VALUES('job-done-1-0-a96b',1.79887678980677938461e+09,'Asking sandbox/east/east-a for 1 x small (spot), at $0.053/h.');
INSERT INTO "events" VALUES('managed job 1',1.79887678980739665031e+09,'Asking sandbox/east/east-a for 1 x small (spot).');
INSERT INTO "events" VALUES('managed job 1',1.79887679040588974949e+09,'RUNNING.');
INSERT INTO "events" VALUES('managed job 1',1.79887679069748091702e+09,'WINDING_DOWN.');
INSERT INTO "events" VALUES('managed job 1',1.79887679084455132487e+09,'SUCCEEDED.');
INSERT INTO "events" VALUES('managed job 2',1.7988767911641540527e+09,'STARTING.');
INSERT INTO "events" VALUES('job-crew-2-0-78c2',1.79887679116861677174e+09,'Asking sandbox/north/north-b for 1 x small, at $0.12/h.');
INSERT INTO "events" VALUES('managed job 2',1.79887679116920185095e+09,'Asking sandbox/north/north-b for 1 x small.');
INSERT INTO "events" VALUES('managed job 2',1.79887679155638885494e+09,'RUNNING.');
INSERT INTO "events" VALUES('service web 1798876791.74415',1.79887679218853616712e+09,'Version 1 is in force.');
INSERT INTO "events" VALUES('service web 1798876791.74415',1.79887679218856239319e+09,'The target goes from 0 to 1, at 0 requests a second and 0 in flight.');
INSERT INTO "events" VALUES('managed job 3',1.79887679221547055249e+09,'STARTING.');
INSERT INTO "events" VALUES('job-web-3-1-ef3f',1.79887679223150491721e+09,'Asking sandbox/north/north-b for 1 x small, at $0.12/h.');
INSERT INTO "events" VALUES('managed job 3',1.79887679223656964306e+09,'Asking sandbox/north/north-b for 1 x small.');
INSERT INTO "events" VALUES('service web 1798876791.74415',1.79887679226772117611e+09,'Replica 1: PROVISIONING.');
INSERT INTO "events" VALUES('managed job 3',1.79887679269835543639e+09,'RUNNING.');
INSERT INTO "events" VALUES('service web 1798876791.74415',1.79887679272921824453e+09,'Replica 1: STARTING. Nothing listens on its port.');
INSERT INTO "events" VALUES('service web 1798876791.74415',1798876793.30494,'Replica 1: READY.');
CREATE TABLE jobs (
            id INTEGER PRIMARY KEY,
            name TEXT NOT NULL,
            owner TEXT NOT NULL,
            workspace TEXT NOT NULL,
            submitted_at DOUBLE PRECISION NOT NULL,
            ended_at DOUBLE PRECISION,
            sealed_secrets TEXT,
            workers_of TEXT,
            replicas_of TEXT,
            member_of INTEGER,
            body TEXT NOT NULL
        );
INSERT INTO "jobs" VALUES(1,'done','tester','default',1.79887678941993784907e+09,1.79887679084971094127e+09,NULL,NULL,NULL,NULL,'{"name":"done","owner":"tester","workspace":"default","submitted_at":1798876789.4199378,"folder":"47e1042346061aa7","header":{"name":null,"execution":"serial","primary_tasks":[],"termination_delay":0,"inter_connection":true,"minimize":"cost","budget":null,"max_concurrent":null},"tasks":[{"name":null,"num_nodes":1,"resources":[{"cloud":"sandbox","use_spot":true}],"ordered":false,"setup":null,"run":"echo finished","envs":{},"secrets":{},"secret_files":[],"managed_secrets":[],"workdir":null,"file_mounts":{},"storage_mounts":{},"volumes":{},"outputs":[],"reads":[],"writes":[],"max_duration":null,"estimated_duration":null,"budget":null,"deadline":null,"changeover":720,"hold_on_failure":0,"depends_on":[],"matrix":{},"max_concurrent":null,"hooks":[],"config":{},"service":null,"pool":null,"event_callback":null,"api_server_access":true}],"parents":[[]],"config":"ff588458b090a7d99f91","budget":null,"places":[],"pool":null,"workers_of":null,"replicas_of":null,"purse_id":null,"member_of":null,"is_blue_green":false,"shuns_this_machine":false,"estimates":null,"id":1}');
INSERT INTO "jobs" VALUES(2,'crew','tester','default',1.79887679114301943781e+09,NULL,NULL,'crew',NULL,NULL,'{"name":"crew","owner":"tester","workspace":"default","submitted_at":1798876791.1430194,"folder":"b0b1acc51073ab1a","header":{"name":null,"execution":"serial","primary_tasks":[],"termination_delay":0,"inter_connection":true,"minimize":"cost","budget":null,"max_concurrent":null},"tasks":[{"name":null,"num_nodes":1,"resources":[{"cloud":"sandbox"}],"ordered":false,"setup":"echo ready","run":null,"envs":{},"secrets":{},"secret_files":[],"managed_secrets":[],"workdir":null,"file_mounts":{},"storage_mounts":{},"volumes":{},"outputs":[],"reads":[],"writes":[],"max_duration":null,"estimated_duration":null,"budget":null,"deadline":null,"changeover":720,"hold_on_failure":0,"depends_on":[],"matrix":{},"max_concurrent":null,"hooks":[],"config":{},"service":null,"pool":{"min_workers":1,"max_workers":1,"queue_length_threshold":1,"upscale_delay_seconds":300,"downscale_delay_seconds":1200},"event_callback":null,"api_server_access":true}],"parents":[[]],"config":"ff588458b090a7d99f91","budget":null,"places":[],"pool":null,"workers_of":"crew","replicas_of":null,"purse_id":null,"member_of":null,"is_blue_green":false,"shuns_this_machine":false,"estimates":null,"id":2}');
INSERT INTO "jobs" VALUES(3,'web','tester','default',1.79887679214120340342e+09,NULL,NULL,NULL,'web',NULL,'{"name":"web","owner":"tester","workspace":"default","submitted_at":1798876792.1412034,"folder":"e9e0364bcc7031ad","header":{"name":null,"execution":"serial","primary_tasks":[],"termination_delay":0,"inter_connection":true,"minimize":"cost","budget":null,"max_concurrent":null},"tasks":[{"name":null,"num_nodes":1,"resources":[{"cloud":"sandbox"}],"ordered":false,"setup":null,"run":"exec python3 -m http.server --bind 127.0.0.1 $SKYHOP_SERVE_PORT 2>/dev/null","envs":{},"secrets":{},"secret_files":[],"managed_secrets":[],"workdir":null,"file_mounts":{},"storage_mounts":{},"volumes":{},"outputs":[],"reads":[],"writes":[],"max_duration":null,"estimated_duration":null,"budget":null,"deadline":null,"changeover":720,"hold_on_failure":0,"depends_on":[],"matrix":{},"max_concurrent":null,"hooks":[],"config":{},"service":null,"pool":null,"event_callback":null,"api_server_access":true}],"parents":[[]],"config":"ff588458b090a7d99f91","budget":null,"places":[],"pool":null,"workers_of":null,"replicas_of":"web","purse_id":"service web 1798876791.74415","member_of":null,"is_blue_green":false,"shuns_this_machine":false,"estimates":null,"id":3}');
INSERT INTO "jobs" VALUES(4,'waiting','tester','default',1.79887679451205968858e+09,NULL,'5425048878bafd5db8038f33d618fff348d480',NULL,NULL,NULL,'{"name":"waiting","owner":"tester","workspace":"default","submitted_at":1798876794.5120597,"folder":"3ef0be87c23998c8","header":{"name":null,"execution":"serial","primary_tasks":[],"termination_delay":0,"inter_connection":true,"minimize":"cost","budget":null,"max_concurrent":null},"tasks":[{"name":null,"num_nodes":1,"resources":[{"cloud":"sandbox"}],"ordered":false,"setup":null,"run":"true","envs":{},"secrets":{},"secret_files":[],"managed_secrets":[],"workdir":null,"file_mounts":{"~/sky_workdir":"files/0"},"storage_mounts":{},"volumes":{},"outputs":[],"reads":[],"writes":[],"max_duration":null,"estimated_duration":null,"budget":null,"deadline":null,"changeover":720,"hold_on_failure":0,"depends_on":[],"matrix":{},"max_concurrent":null,"hooks":[],"config":{},"service":null,"pool":null,"event_callback":null,"api_server_access":true}],"parents":[[]],"config":"ff588458b090a7d99f91","budget":null,"places":[],"pool":null,"workers_of":null,"replicas_of":null,"purse_id":null,"member_of":null,"is_blue_green":false,"shuns_this_machine":false,"estimates":null,"id":4}');
CREATE TABLE launches (
            cluster TEXT NOT NULL,
            began_at DOUBLE PRECISION NOT NULL,
            body TEXT NOT NULL
        );
INSERT INTO "launches" VALUES('gone',1.79887678576828312871e+09,'{"cluster":"gone","owner":"tester","workspace":"default","began_at":1798876785.7682831,"steps":[{"name":"plan","began_at":1798876785.7682831,"ended_at":1798876785.7959971},{"name":"provision","began_at":1798876785.7959971,"detail":"sandbox/north/north-a, 1 x small","ended_at":1798876785.8105173,"failure":"north-a has an outage."},{"name":"provision","began_at":1798876785.8220763,"detail":"sandbox/north/north-b, 1 x small","ended_at":1798876785.867241},{"name":"boot","began_at":1798876785.867241,"ended_at":1798876786.4960563}],"job_id":1,"job_steps":[{"name":"queue","began_at":1798876786.4960563,"ended_at":1798876786.5069938},{"name":"run","began_at":1798876786.5069938,"ended_at":1798876786.8030863}]}');
INSERT INTO "launches" VALUES('box',1.79887678790840315826e+09,'{"cluster":"box","owner":"tester","workspace":"default","began_at":1798876787.9084032,"steps":[{"name":"plan","began_at":1798876787.9084032,"ended_at":1798876787.941629},{"name":"provision","began_at":1798876787.941629,"detail":"sandbox/north/north-b, 1 x l4-1 (L4:1)","ended_at":1798876787.9835844},{"name":"boot","began_at":1798876787.9835844,"ended_at":1798876788.3618615},{"name":"mount","began_at":1798876788.3618615,"ended_at":1798876788.4989686}],"job_id":1,"has_setup":true,"job_steps":[{"name":"queue","began_at":1798876788.4989686,"ended_at":1798876788.5129373},{"name":"setup","began_at":1798876788.5129373,"ended_at":1798876788.7086368},{"name":"run","began_at":1798876788.7086368,"ended_at":1798876788.8240497}]}');
INSERT INTO "launches" VALUES('job-done-1-0-a96b',1.79887678978068280217e+09,'{"cluster":"job-done-1-0-a96b","owner":"tester","workspace":"default","began_at":1798876789.7806828,"steps":[{"name":"plan","began_at":1798876789.7806828,"ended_at":1798876789.8057616},{"name":"provision","began_at":1798876789.8057616,"detail":"sandbox/east/east-a, 1 x small (spot)","ended_at":1798876789.8164856},{"name":"boot","began_at":1798876789.8164856,"ended_at":1798876790.371826}],"job_id":1,"job_steps":[{"name":"queue","began_at":1798876790.371826,"ended_at":1798876790.4141405},{"name":"run","began_at":1798876790.4141405,"ended_at":1798876790.653078}]}');
INSERT INTO "launches" VALUES('job-crew-2-0-78c2',1.79887679116248559957e+09,'{"cluster":"job-crew-2-0-78c2","owner":"tester","workspace":"default","began_at":1798876791.1624856,"steps":[{"name":"plan","began_at":1798876791.1624856,"ended_at":1798876791.1669471},{"name":"provision","began_at":1798876791.1669471,"detail":"sandbox/north/north-b, 1 x small","ended_at":1798876791.183636},{"name":"boot","began_at":1798876791.183636,"ended_at":1798876791.5059717}],"job_id":1,"has_setup":true,"job_steps":[{"name":"queue","began_at":1798876791.5059717,"ended_at":1798876791.5175183},{"name":"setup","began_at":1798876791.5175183,"ended_at":1798876791.9418335},{"name":"run","began_at":1798876791.9418335}]}');
INSERT INTO "launches" VALUES('job-web-3-1-ef3f',1.79887679221288490291e+09,'{"cluster":"job-web-3-1-ef3f","owner":"tester","workspace":"default","began_at":1798876792.212885,"steps":[{"name":"plan","began_at":1798876792.212885,"ended_at":1798876792.228194},{"name":"provision","began_at":1798876792.228194,"detail":"sandbox/north/north-b, 1 x small","ended_at":1798876792.27056},{"name":"boot","began_at":1798876792.27056,"ended_at":1798876792.6758046}],"job_id":1,"job_steps":[{"name":"queue","began_at":1798876792.6758046,"ended_at":1798876792.7041945},{"name":"run","began_at":1798876792.7041945}]}');
CREATE TABLE ledger (
            id TEXT PRIMARY KEY,
            cluster TEXT NOT NULL,
            owner TEXT NOT NULL,
            workspace TEXT NOT NULL,
            phase TEXT NOT NULL,
            purse TEXT,
            body TEXT NOT NULL
        );
INSERT INTO "ledger" VALUES('gone-0fd541b5c2','gone','tester','default','CLOSED',NULL,'{"order":{"id":"gone-0fd541b5c2","installation":"de3444734a","cluster_name":"gone","account":"sandbox","num_nodes":1,"placement":{"cloud":"sandbox","region":"north","zone":"north-a","instance_type":"small","accelerators":null,"vcpus":2.0,"memory_gb":8.0,"use_spot":false,"compute_per_hour":0.1,"disk_per_hour":0.017534,"address_per_hour":0.002,"egress_per_hour":0.0,"total_per_hour":0.119534,"alternative":0},"resources":{"cloud":"sandbox"},"volumes":{},"settings":{},"overrides":{},"hosts_each":1},"owner":"tester","workspace":"default","created_at":1798876785.7953973,"purse":null,"phase":"CLOSED","asked_at":1798876785.8013928,"in_doubt":false,"unanswered":false,"vanished":false}');
INSERT INTO "ledger" VALUES('gone-6883660b44','gone','tester','default','CLOSED',NULL,'{"order":{"id":"gone-6883660b44","installation":"de3444734a","cluster_name":"gone","account":"sandbox","num_nodes":1,"placement":{"cloud":"sandbox","region":"north","zone":"north-b","instance_type":"small","accelerators":null,"vcpus":2.0,"memory_gb":8.0,"use_spot":false,"compute_per_hour":0.1,"disk_per_hour":0.017534,"address_per_hour":0.002,"egress_per_hour":0.0,"total_per_hour":0.119534,"alternative":0},"resources":{"cloud":"sandbox"},"volumes":{},"settings":{},"overrides":{},"hosts_each":1},"owner":"tester","workspace":"default","created_at":1798876785.8219514,"purse":null,"phase":"CLOSED","asked_at":1798876785.8571823,"in_doubt":false,"unanswered":false,"vanished":false}');
INSERT INTO "ledger" VALUES('box-b13270a578','box','tester','default','ACCEPTED','cluster box 1798876787.9093935','{"order":{"id":"box-b13270a578","installation":"de3444734a","cluster_name":"box","account":"sandbox","num_nodes":1,"placement":{"cloud":"sandbox","region":"north","zone":"north-b","instance_type":"l4-1","accelerators":{"L4":1.0},"vcpus":8.0,"memory_gb":32.0,"use_spot":false,"compute_per_hour":0.8,"disk_per_hour":0.017534,"address_per_hour":0.002,"egress_per_hour":0.0,"total_per_hour":0.819534,"alternative":0},"resources":{"cloud":"sandbox","accelerator":{"name":"L4","count":1.0,"memory_gb":null,"or_more":false,"maker":null},"ports":["8080"],"autostop":{"idle_seconds":5400.0,"down":true,"wait_for":"jobs_and_ssh"}},"volumes":{},"settings":{},"overrides":{},"hosts_each":1},"owner":"tester","workspace":"default","created_at":1798876787.9413884,"purse":{"id":"cluster box 1798876787.9093935","dollars":100.0},"phase":"ACCEPTED","asked_at":1798876787.9698236,"in_doubt":false,"unanswered":false,"vanished":false}');
INSERT INTO "ledger" VALUES('job-done-1-0-a96b-e32b56a3da','job-done-1-0-a96b','tester','default','CLOSED','managed job 1','{"order":{"id":"job-done-1-0-a96b-e32b56a3da","installation":"de3444734a","cluster_name":"job-done-1-0-a96b","account":"sandbox","num_nodes":1,"placement":{"cloud":"sandbox","region":"east","zone":"east-a","instance_type":"small","accelerators":null,"vcpus":2.0,"memory_gb":8.0,"use_spot":true,"compute_per_hour":0.033,"disk_per_hour":0.017534,"address_per_hour":0.002,"egress_per_hour":0.0,"total_per_hour":0.052534,"alternative":0},"resources":{"cloud":"sandbox","use_spot":true},"volumes":{},"settings":{},"overrides":{},"hosts_each":1},"owner":"tester","workspace":"default","created_at":1798876789.8053901,"purse":{"id":"managed job 1","dollars":null},"phase":"CLOSED","asked_at":1798876789.81205,"in_doubt":false,"unanswered":false,"vanished":false}');
INSERT INTO "ledger" VALUES('job-crew-2-0-78c2-fd36d8a360','job-crew-2-0-78c2','tester','default','ACCEPTED','managed job 2','{"order":{"id":"job-crew-2-0-78c2-fd36d8a360","installation":"de3444734a","cluster_name":"job-crew-2-0-78c2","account":"sandbox","num_nodes":1,"placement":{"cloud":"sandbox","region":"north","zone":"north-b","instance_type":"small","accelerators":null,"vcpus":2.0,"memory_gb":8.0,"use_spot":false,"compute_per_hour":0.1,"disk_per_hour":0.017534,"address_per_hour":0.002,"egress_per_hour":0.0,"total_per_hour":0.119534,"alternative":0},"resources":{"cloud":"sandbox"},"volumes":{},"settings":{},"overrides":{},"hosts_each":1},"owner":"tester","workspace":"default","created_at":1798876791.166815,"purse":{"id":"managed job 2","dollars":null},"phase":"ACCEPTED","asked_at":1798876791.174944,"in_doubt":false,"unanswered":false,"vanished":false}');
INSERT INTO "ledger" VALUES('job-web-3-1-ef3f-550965f7bc','job-web-3-1-ef3f','tester','default','ACCEPTED','service web 1798876791.74415','{"order":{"id":"job-web-3-1-ef3f-550965f7bc","installation":"de3444734a","cluster_name":"job-web-3-1-ef3f","account":"sandbox","num_nodes":1,"placement":{"cloud":"sandbox","region":"north","zone":"north-b","instance_type":"small","accelerators":null,"vcpus":2.0,"memory_gb":8.0,"use_spot":false,"compute_per_hour":0.1,"disk_per_hour":0.017534,"address_per_hour":0.002,"egress_per_hour":0.0,"total_per_hour":0.119534,"alternative":0},"resources":{"cloud":"sandbox"},"volumes":{},"settings":{},"overrides":{},"hosts_each":1},"owner":"tester","workspace":"default","created_at":1798876792.227896,"purse":{"id":"service web 1798876791.74415","dollars":null},"phase":"ACCEPTED","asked_at":1798876792.2558923,"in_doubt":false,"unanswered":false,"vanished":false}');
CREATE TABLE notes (
            subject TEXT NOT NULL,
            name TEXT NOT NULL,
            body TEXT NOT NULL,
            PRIMARY KEY (subject, name)
        );
CREATE TABLE replicas (
            service TEXT NOT NULL REFERENCES services (name),
            id INTEGER NOT NULL,
            dismissed TEXT,
            body TEXT NOT NULL,
            PRIMARY KEY (service, id)
        );
INSERT INTO "replicas" VALUES('web',1,NULL,'{"id":1,"job_id":3,"launched_at":1798876792.1882665,"status":"READY","place":"sandbox/north/north-b","address":["127.0.0.1",8080],"ready_at":1798876793.1553724,"is_admitted":true,"is_routed":true}');
CREATE TABLE request_events (
            request TEXT NOT NULL REFERENCES requests (id),
            number INTEGER NOT NULL,
            line TEXT NOT NULL,
            PRIMARY KEY (request, number)
        );
INSERT INTO "request_events" VALUES('b4863a1a52836d7ea2b144e2',1,'{"result":null}');
CREATE TABLE requests (
            id TEXT PRIMARY KEY,
            owner TEXT NOT NULL,
            operation TEXT NOT NULL,
            subject TEXT NOT NULL,
            fingerprint TEXT NOT NULL,
            created_at DOUBLE PRECISION NOT NULL,
            status TEXT NOT NULL,
            holder TEXT NOT NULL,
            is_cancelled INTEGER NOT NULL DEFAULT 0
        );
INSERT INTO "requests" VALUES('b4863a1a52836d7ea2b144e2','ada','accounts/set_user','bo','589decb0cad4ec4cc1f2d9090342ec99f4609dac47027dcea17494dfd37e5cd9',1.79887678479619312287e+09,'SUCCEEDED','ec340fb055f29300',0);
CREATE TABLE runs (
            job INTEGER NOT NULL REFERENCES jobs (id),
            task INTEGER NOT NULL,
            status TEXT NOT NULL,
            outcome TEXT,
            admitted INTEGER NOT NULL DEFAULT 0,
            cancelled TEXT,
            short_of TEXT,
            lent_to TEXT,
            priority INTEGER NOT NULL,
            body TEXT NOT NULL,
            PRIMARY KEY (job, task)
        );
INSERT INTO "runs" VALUES(1,0,'SUCCEEDED','SUCCEEDED',1,NULL,NULL,NULL,0,'{"job_id":1,"task_id":0,"template":0,"name":"done","envs":{"SKYPILOT_JOB_RANK":"0","SKYPILOT_NUM_JOBS":"1"},"status":"SUCCEEDED","outcome":"SUCCEEDED","exit_code":0,"attempts":[{"cluster":"job-done-1-0-a96b","token":"816e29fe38664ff030cff67a","began_at":1798876789.7806828,"stage":"GONE","is_set_up":true,"script_seconds":0.2389376163482666,"cloud":"sandbox","region":"east","zone":"east-a","machine":"small (spot)","kind":"sandbox small","per_hour":0.052534,"use_spot":true,"job_id":1,"start_at":1798876790.2868342,"seen_at":1798876790.3977532,"end_at":1798876790.5680861,"is_silent":true}],"end_at":1798876790.695251}');
INSERT INTO "runs" VALUES(2,0,'RUNNING',NULL,1,NULL,NULL,NULL,0,'{"job_id":2,"task_id":0,"template":0,"name":"crew","envs":{"SKYPILOT_JOB_RANK":"0","SKYPILOT_NUM_JOBS":"1"},"status":"RUNNING","attempts":[{"cluster":"job-crew-2-0-78c2","token":"a84a25425dba386fd16e9eca","began_at":1798876791.1624856,"stage":"RUNNING","is_set_up":true,"cloud":"sandbox","region":"north","zone":"north-b","machine":"small","kind":"sandbox small","per_hour":0.119534,"job_id":1,"start_at":1798876791.480174,"seen_at":1798876792.0577662}]}');
INSERT INTO "runs" VALUES(3,1,'RUNNING',NULL,1,NULL,NULL,NULL,0,'{"job_id":3,"task_id":1,"template":0,"name":"web","envs":{"SKYPILOT_SERVE_REPLICA_ID":"1","SKYHOP_SERVE_PORT":"8080","SKYPILOT_JOB_RANK":"0","SKYPILOT_NUM_JOBS":"1"},"status":"RUNNING","attempts":[{"cluster":"job-web-3-1-ef3f","token":"7aaed3362760382cda6ab190","began_at":1798876792.212885,"stage":"RUNNING","is_set_up":true,"cloud":"sandbox","region":"north","zone":"north-b","machine":"small","kind":"sandbox small","per_hour":0.119534,"job_id":1,"listens":["a-host",8080],"start_at":1798876792.6125138,"seen_at":1798876792.6901274}]}');
INSERT INTO "runs" VALUES(4,0,'PENDING',NULL,0,NULL,NULL,NULL,0,'{"job_id":4,"task_id":0,"template":0,"name":"waiting","envs":{"SKYPILOT_JOB_RANK":"0","SKYPILOT_NUM_JOBS":"1"}}');
CREATE TABLE secrets (
            scope TEXT NOT NULL,
            name TEXT NOT NULL,
            key_name TEXT NOT NULL,
            sealed TEXT NOT NULL,
            PRIMARY KEY (scope, name)
        );
INSERT INTO "secrets" VALUES('user tester','WORD','2efaf5b784c276f3','6c63a2d3ae32');
CREATE TABLE services (
            name TEXT PRIMARY KEY,
            owner TEXT NOT NULL,
            workspace TEXT NOT NULL,
            endpoint TEXT NOT NULL,
            body TEXT NOT NULL,
            progress TEXT NOT NULL
        );
INSERT INTO "services" VALUES('web','tester','default','http://127.0.0.1:30001','{"name":"web","owner":"tester","workspace":"default","created_at":1798876791.74415,"versions":[{"number":1,"job_id":3,"digest":"4418694711f2c10b27a8ad89e55f569ca9b11a92c43eb2e1ef3882cfde059984","sealed_section":"7bd0b3b9cf349fedf21979e19719925b0a9976acb07e2fbcd0ffd1222b76153e2230273bbd40cc6bd165ba16ca4213b22ec6db241bb41710329174346101cb8463fc7271f751f75f01b4e185bc5d1fcf26030a83c5db435af243f8d105bb311d18e463c6f5477dc8c78c1ceac9c21b666bb151675b73d82053aa932e1d58ab244cb7fc80c13f8b54729dee37a7e8c34c198eae081cd4f165dff5d1c67d11870900d568bac2ff5483f531ca3da9333b8f26d58e121a8d356da4d1b73fce3388024de1be5e20cfdf020c23a14c1943426b18d7ce05ee7d3f2aa4696742a398eb8235a348ead8e4c25f0a5152edc30dc637a1f8f630bd2a6eb2cbae0de43021d79b3c5a512911593181e75f82c7b2cba18b2df851d1a3842f8eff02198f5590fe9a53886d551e8f3019a152ef5a9a72a5b66b38c5f018e6a1b9d23390107c3b3fb79718c49957bbdbabe6593f5b60fad3489774ee44ed404583fdf7abf6d01dd13601944395ffc831b83bb89242301cca783cb91407956ef2243e7c23d021fe21d5d34217dc8d87c16d484b14d781624689772c24b268f5da711daf2e8e17895418712e97cf84ff6ed56917bca6ac002fa8528f7de5dea8cda1d7aec1b42e53c4834e17a9b7957d56494a11ec06579c37d7149f4f2986f4df5e488ad5cbf844129758d1d71c5e01cd9ab4969983c5d1319ba1409dab8a3ff52b1162030d352f6028f15a499b95dcf03172a7cffc1e5d1ee50b1b8e361460739fdce875916c7ad003bbf78d4701f69b41c4ca87ef75dd0e2cb25c1f51b71e4d1a2f097db23f0164d5a1c46fb113fd57857ed7ff75198359dbe54dba303d321528e8e1b0c78b56cb7701a1d185386efd1817ab8156fb7e9886f3115db8d553684e1cba3af3dcfb83666c486db1f2143437e4f8fe9c9614ccb9f4a5d4f546283848fd31fbc724aeb1def83360e80f34aa59f7769b7cfc462cc4309ae95ebd4820ca0b2c4b15e31d0153","mode":"rolling"}],"is_going_down":false,"is_purged":false}','{"version":1,"standings":{"3":{"has_served":true}},"target":1,"last_replica":1}');
CREATE TABLE shortages (body TEXT PRIMARY KEY, expires_at DOUBLE PRECISION NOT NULL);
INSERT INTO "shortages" VALUES('{"cloud":"sandbox","region":"north","zone":"north-a","instance_type":null,"use_spot":null}',1.79887696581162357333e+09);
CREATE TABLE spender_sums (
            month_at DOUBLE PRECISION NOT NULL,
            name TEXT NOT NULL,
            owner TEXT NOT NULL,
            workspace TEXT NOT NULL,
            dollars DOUBLE PRECISION NOT NULL,
            PRIMARY KEY (month_at, name, owner, workspace)
        );
INSERT INTO "spender_sums" VALUES(1798761600.0,'gone','tester','default',5.6983203746610220329e-05);
INSERT INTO "spender_sums" VALUES(1798761600.0,'managed job 1','tester','default',1.49830662798881537813e-05);
CREATE TABLE tokens (
            id TEXT PRIMARY KEY,
            digest TEXT NOT NULL UNIQUE,
            account TEXT NOT NULL REFERENCES accounts (name),
            parent TEXT,
            label TEXT NOT NULL,
            created_at DOUBLE PRECISION NOT NULL,
            expires_at DOUBLE PRECISION NOT NULL
        );
INSERT INTO "tokens" VALUES('4083e9e3f015','b59556acf04209cc0324073261cf6605de60a6ecbaec43faf92818da926a6c4f','ada',NULL,'laptop',1.79887678234429979323e+09,1.80665278234429979324e+09);
CREATE TABLE usage (
            allocation TEXT NOT NULL REFERENCES ledger (id),
            started_at DOUBLE PRECISION NOT NULL,
            ended_at DOUBLE PRECISION,
            running_nodes INTEGER NOT NULL,
            stopped_nodes INTEGER NOT NULL,
            per_hour DOUBLE PRECISION NOT NULL
        );
INSERT INTO "usage" VALUES('gone-6883660b44',1.79887678585718226434e+09,1.79887678757334280007e+09,1,0,0.119534);
INSERT INTO "usage" VALUES('box-b13270a578',1.79887678796982359891e+09,NULL,1,0,8.19534000000000095731e-01);
INSERT INTO "usage" VALUES('job-done-1-0-a96b-e32b56a3da',1798876789.81205,1.79887679083879542347e+09,1,0,5.25340000000000043045e-02);
INSERT INTO "usage" VALUES('job-crew-2-0-78c2-fd36d8a360',1.798876791174943924e+09,NULL,1,0,0.119534);
INSERT INTO "usage" VALUES('job-web-3-1-ef3f-550965f7bc',1.7988767922558922767e+09,NULL,1,0,0.119534);
CREATE TABLE volumes (
            name TEXT PRIMARY KEY,
            owner TEXT NOT NULL,
            workspace TEXT NOT NULL,
            body TEXT NOT NULL
        );
CREATE INDEX clusters_by_manager ON clusters (manager);
CREATE INDEX ledger_by_phase ON ledger (phase, cluster);
CREATE INDEX ledger_by_purse ON ledger (purse);
CREATE INDEX ledger_by_cluster ON ledger (cluster);
CREATE INDEX audit_by_time ON audit (at);
CREATE INDEX requests_by_time ON requests (created_at);
CREATE INDEX usage_by_allocation ON usage (allocation);
CREATE INDEX usage_by_end ON usage (ended_at);
CREATE INDEX spenders_by_sum ON spender_sums (month_at, dollars, owner, workspace);
CREATE INDEX events_by_cluster ON events (cluster, at);
CREATE INDEX events_by_time ON events (at);
CREATE INDEX launches_by_cluster ON launches (cluster, began_at);
CREATE INDEX launches_by_time ON launches (began_at);
CREATE INDEX agenda_by_time ON agenda (holder, wake_at);
CREATE INDEX agenda_by_urgency ON agenda (holder, priority DESC, wake_at);
CREATE INDEX jobs_by_pool ON jobs (workers_of, ended_at);
CREATE INDEX jobs_by_group ON jobs (member_of, ended_at);
CREATE INDEX jobs_by_end ON jobs (ended_at);
CREATE INDEX jobs_by_owner ON jobs (owner, id);
CREATE INDEX jobs_by_sight ON jobs (id, owner, workspace, workers_of, replicas_of, ended_at);
CREATE INDEX jobs_by_name ON jobs (name, id);
CREATE INDEX runs_by_status ON runs (status, job);
CREATE INDEX runs_by_borrower ON runs (lent_to);
CREATE INDEX runs_by_shortage ON runs (short_of, priority);
COMMIT;
PRAGMA user_version = 1;
